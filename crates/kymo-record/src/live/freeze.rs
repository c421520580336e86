//! Stops all threads of a process for a moment, so that it does not notice.

use std::io;
use std::sync::Mutex;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};

use super::tracee::Tracee;
use crate::arch::Context;
use crate::proc::{self, Task};

/// The longest that some threads are held while others have yet to stop.
const PATIENCE: Duration = Duration::from_millis(500);
const REAP_PERIOD: Duration = Duration::from_millis(50);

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
#[derive(Default)]
pub struct Waits(FxHashMap<u32, (u64, Instant)>);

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
        // This comes first, as our end would show as `EINTR` until it is done.
        context.restart();
        tracee.set_context(context)?;
        let (task, now) = (tracee.task, Instant::now());
        let switches = || proc::field(&proc::text(task.path("status"))?, "voluntary_ctxt_switches");
        if let Some((timeout, switches)) =
            context.epoll_timeout().and_then(|it| Some((it, switches()?)))
        {
            // One switch to wait again, and one to stop now.
            let same = earlier.0.get(&task.tid).filter(|(before, _)| before + 2 == switches);
            match same.map_or(now + timeout, |(_, due)| *due) {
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

/// Runs `work` on a thread of its own, whose end lets go of whatever it still traces.
pub fn as_tracer<T: Send>(pid: u32, work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();
    let (sender, results) = mpsc::channel();
    // SAFETY: `gettid` takes no arguments.
    let work = move || _ = sender.send((work(), unsafe { libc::syscall(libc::SYS_gettid) } as u32));
    let (result, tid) = std::thread::scope(|scope| {
        std::thread::Builder::new().spawn_scoped(scope, work)?;
        loop {
            match results.recv_timeout(REAP_PERIOD) {
                Err(RecvTimeoutError::Timeout) => reap_threads(pid),
                result => return result.map_err(io::Error::other),
            }
        }
    })?;
    // It lets go some time after it can be joined.
    while !(Task { pid: std::process::id(), tid }).has_ended() {
        std::thread::sleep(Duration::from_micros(20));
    }
    result
}

/// An `exec` waits for the threads that it has ended to be reaped, while it blocks our tracing.
fn reap_threads(pid: u32) {
    for task in proc::tasks(pid).into_iter().filter(|it| it.tid != pid && it.has_ended()) {
        // SAFETY: no status is asked for.
        unsafe {
            libc::waitpid(task.tid as i32, std::ptr::null_mut(), libc::__WALL | libc::WNOHANG)
        };
    }
}

/// Tries without stopping it.
pub fn can_stop(pid: u32) -> io::Result<()> {
    as_tracer(pid, || proc::tasks(pid).pop().map_or(Ok(()), |task| Tracee::seize(task).map(drop)))
}

/// Runs `work` while no thread of the process runs. It gets none if the process has ended.
pub fn with_threads_stopped<T: Send>(
    pid: u32,
    waits: &mut Waits,
    work: impl FnOnce(&mut [Stopped]) -> io::Result<T> + Send,
) -> io::Result<T> {
    as_tracer(pid, || {
        let (earlier, deadline) = (std::mem::take(waits), Instant::now() + PATIENCE);
        let (mut seen, mut stopped, mut failure) = (FxHashSet::default(), Vec::new(), None);
        // A thread may start another until it has stopped.
        loop {
            let new: Vec<_> =
                proc::tasks(pid).into_iter().filter(|it| seen.insert(it.tid)).collect();
            if new.is_empty() {
                return work(&mut stopped);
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
                failure = failure.take().or(waits.mend(&earlier, tracee, &mut context).err());
                contexts[index] = Some(context);
            };
            Tracee::wait_for_all(&mut tracees, deadline, mend)?;
            let all = tracees.into_iter().zip(contexts);
            stopped.extend(all.filter_map(|(tracee, it)| Some(Stopped { tracee, context: it? })));
            if let Some(error) = failure {
                return Err(error);
            }
        }
    })
}
