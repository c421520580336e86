//! Stops all threads of a process for a moment, so that it does not notice.

use std::io;
use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::tracee::Tracee;
use super::tracer::as_tracer;
use crate::arch::Context;
use crate::clock;
use crate::proc::{self, Task};

/// The longest that some threads are held while others have yet to stop.
const PATIENCE: Duration = Duration::from_millis(500);

/// A thread that stands still.
pub struct Stopped {
    tracee: Tracee,
    pub context: Context,
}

impl Stopped {
    pub fn tid(&self) -> u32 {
        self.tracee.task.tid
    }

    pub fn move_to(&mut self, pc: u64) -> io::Result<()> {
        self.context.set_pc(pc);
        self.tracee.set_context(&self.context)
    }
}

/// The waits of one process that had to start again, so that repeated stops cannot make them last
/// for ever: by thread, its number of voluntary switches, and when the timeout has surely passed.
#[derive(Default, Serialize, Deserialize)]
pub struct Waits(FxHashMap<u32, (u64, u64)>);

impl Waits {
    /// Keeps a stop from showing as `EINTR`.
    pub fn mend(
        &mut self,
        earlier: &Self,
        tracee: &Tracee,
        context: &mut Context,
    ) -> io::Result<()> {
        if !context.would_fail() {
            return Ok(());
        }
        // This comes first, as the tracer's end would show as `EINTR` until it is done.
        context.restart();
        tracee.set_context(context)?;
        let (task, now) = (tracee.task, clock::now());
        let switches = || proc::field(&proc::text(task.path("status"))?, "voluntary_ctxt_switches");
        if let Some((timeout, switches)) = context
            .epoll_timeout()
            .and_then(|it| Some((it, switches()?)))
        {
            // One switch to wait again, and one to stop now.
            let same = earlier
                .0
                .get(&task.tid)
                .filter(|(before, _)| before + 2 == switches);
            match same.map_or(now + timeout.as_nanos() as u64, |(_, due)| *due) {
                due if due <= now => {
                    context.set_result(0);
                    tracee.set_context(context)?;
                }
                due => _ = self.0.insert(task.tid, (switches, due)),
            }
        }
        Ok(())
    }
}

/// Tries without stopping it.
pub fn can_stop(pid: u32) -> io::Result<()> {
    as_tracer(pid, || {
        proc::tasks(pid)
            .pop()
            .map_or(Ok(()), |task| Tracee::seize(task).map(drop))
    })
}

/// Runs `work` in the tracer, while no thread of the process runs. It gets none if the process has ended.
pub fn with_threads_stopped<T: Send + Serialize + DeserializeOwned>(
    pid: u32,
    waits: &mut Waits,
    work: impl Fn(&mut [Stopped]) -> io::Result<T> + Sync,
) -> io::Result<T> {
    let earlier = std::mem::take(waits);
    let (result, restarted) = as_tracer(pid, || {
        let mut restarted = Waits::default();
        let result = work(&mut stop_all(pid, &earlier, &mut restarted)?)?;
        Ok((result, restarted))
    })?;
    *waits = restarted;
    Ok(result)
}

fn stop_all(pid: u32, earlier: &Waits, waits: &mut Waits) -> io::Result<Vec<Stopped>> {
    let deadline = Instant::now() + PATIENCE;
    let (mut seen, mut stopped, mut failure) = (FxHashSet::default(), Vec::new(), None);
    // A thread may start another until it has stopped.
    loop {
        let new: Vec<_> = proc::tasks(pid)
            .into_iter()
            .filter(|it| seen.insert(it.tid))
            .collect();
        if new.is_empty() {
            return Ok(stopped);
        }
        let seize = |task: Task| {
            Tracee::seize(task).unwrap_or_else(|error| {
                failure = Some(error);
                None
            })
        };
        let mut tracees: Vec<_> = new.into_iter().filter_map(seize).collect();
        tracees.iter().for_each(Tracee::interrupt);
        let mut contexts = vec![None; tracees.len()];
        // Each is mended at once, even after a failure: until then, our end would show as `EINTR`.
        let mend = |index: usize, tracee: &Tracee, mut context| {
            failure = failure
                .take()
                .or(waits.mend(earlier, tracee, &mut context).err());
            contexts[index] = Some(context);
        };
        Tracee::wait_for_all(&mut tracees, deadline, mend)?;
        let all = tracees.into_iter().zip(contexts);
        stopped.extend(all.filter_map(|(tracee, it)| {
            Some(Stopped {
                tracee,
                context: it?,
            })
        }));
        if let Some(error) = failure {
            return Err(error);
        }
    }
}
