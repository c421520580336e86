//! Stops all threads of a process for a moment, so that its code can be patched safely.

use std::io;
use std::time::{Duration, Instant};

use rustc_hash::FxHashSet;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::interrupted_waits::RestartedWaits;
use super::tracee::Tracee;
use super::tracer::as_tracer;
use crate::arch::Context;
use crate::proc;

/// The longest that some threads are held while others have yet to stop.
const STOP_TIMEOUT: Duration = Duration::from_millis(500);

/// A thread that stands still. It runs on when this is dropped.
pub struct Stopped {
    tracee: Tracee,
    /// The thread's registers.
    pub context: Context,
}

impl Stopped {
    /// The thread's system id.
    pub fn tid(&self) -> u32 {
        self.tracee.task.tid
    }

    /// Makes the thread go on at another instruction.
    pub fn move_to(&mut self, pc: u64) -> io::Result<()> {
        self.context.set_pc(pc);
        self.tracee.set_context(&self.context)
    }
}

/// Checks that ptrace is allowed on a process, without stopping it.
pub fn can_stop(pid: u32) -> io::Result<()> {
    as_tracer(pid, || {
        if let Some(task) = proc::tasks(pid).pop() {
            Tracee::seize(task)?;
        }
        Ok(())
    })
}

/// Runs `work` while no thread of the process runs. It gets no threads if the process has ended.
///
/// `work` runs in a forked child, so only its result comes back. Pass the same `waits` at each stop of
/// one process.
pub fn with_threads_stopped<T: Send + Serialize + DeserializeOwned>(
    pid: u32,
    waits: &mut RestartedWaits,
    work: impl Fn(&mut [Stopped]) -> io::Result<T> + Sync,
) -> io::Result<T> {
    let earlier = std::mem::take(waits);
    let (result, restarted) = as_tracer(pid, || {
        let mut restarted = RestartedWaits::default();
        let mut threads = stop_all(pid, &earlier, &mut restarted)?;
        Ok((work(&mut threads)?, restarted))
    })?;
    *waits = restarted;
    Ok(result)
}

fn stop_all(
    pid: u32,
    earlier: &RestartedWaits,
    restarted: &mut RestartedWaits,
) -> io::Result<Vec<Stopped>> {
    let deadline = Instant::now() + STOP_TIMEOUT;
    let mut seen = FxHashSet::default();
    let mut stopped = Vec::new();
    // A thread may start another until it has stopped, so the list is read until it has no new one.
    loop {
        let mut new_tasks = proc::tasks(pid);
        new_tasks.retain(|task| seen.insert(task.tid));
        if new_tasks.is_empty() {
            return Ok(stopped);
        }

        let mut failure = None;
        let mut tracees = Vec::new();
        for task in new_tasks {
            match Tracee::seize(task) {
                Ok(tracee) => tracees.extend(tracee),
                Err(error) => failure = Some(error),
            }
        }
        for tracee in &tracees {
            tracee.interrupt();
        }

        // Each thread's wait is restarted as soon as it stops, even after a failure. A thread that was
        // let go without that would see `EINTR`.
        let mut contexts = vec![None; tracees.len()];
        Tracee::wait_for_all(&mut tracees, deadline, |index, tracee, mut context| {
            if let Err(error) = restarted.restart(earlier, tracee, &mut context) {
                failure.get_or_insert(error);
            }
            contexts[index] = Some(context);
        })?;
        if let Some(error) = failure {
            return Err(error);
        }
        for (tracee, context) in tracees.into_iter().zip(contexts) {
            if let Some(context) = context {
                stopped.push(Stopped { tracee, context });
            }
        }
    }
}
