//! Hides a ptrace stop from a thread that was waiting in a system call.
//!
//! The kernel restarts most calls after a stop, but a few, such as `epoll_wait`, fail with `EINTR`.
//! Those are restarted here. A restarted `epoll_wait` begins its timeout anew, so repeated stops could
//! make it last for ever. Its first deadline is therefore remembered from one stop to the next.

use std::io;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::tracee::Tracee;
use crate::arch::Context;
use crate::{clock, proc};

/// The waits with a timeout that one stop of a process has restarted, by thread id.
#[derive(Default, Serialize, Deserialize)]
pub struct RestartedWaits(FxHashMap<u32, RestartedWait>);

#[derive(Serialize, Deserialize)]
struct RestartedWait {
    /// The thread's count of voluntary switches at the stop, which tells if it has woken since.
    switches: u64,
    /// The time by which the wait's timeout has surely passed.
    deadline: u64,
}

impl RestartedWaits {
    /// Restarts the call of a thread that has just stopped, if it would fail. A wait whose deadline
    /// has passed since the `earlier` stop times out instead.
    pub(super) fn restart(
        &mut self,
        earlier: &Self,
        tracee: &Tracee,
        context: &mut Context,
    ) -> io::Result<()> {
        if !context.would_fail() {
            return Ok(());
        }
        // This comes first: until it is done, the tracer's death would show as `EINTR`.
        context.restart();
        tracee.set_context(context)?;

        let now = clock::now();
        let Some(timeout) = context.epoll_timeout() else {
            return Ok(());
        };
        let status = proc::text(tracee.task.path("status")).unwrap_or_default();
        let Some(switches) = proc::field(&status, "voluntary_ctxt_switches") else {
            return Ok(());
        };
        let deadline = match earlier.0.get(&tracee.task.tid) {
            // A thread in the same wait has switched twice: to wait again, and to stop now.
            Some(wait) if wait.switches + 2 == switches => wait.deadline,
            _ => now + timeout.as_nanos() as u64,
        };
        if deadline <= now {
            context.set_result(0);
            return tracee.set_context(context);
        }
        self.0
            .insert(tracee.task.tid, RestartedWait { switches, deadline });
        Ok(())
    }
}
