//! Reads `/proc/PID/schedstat`: the scheduler's own totals for a thread, which any user may read.

use std::fs::File;
use std::io::Read;

use kymo_linux::proc::{self, Task};

/// A thread's totals since it started.
#[derive(Clone, Copy, Default)]
pub struct SchedStat {
    /// The time on a CPU. For a thread that is running, this is as of the last tick.
    pub running_ns: u64,
    /// The time on a run queue, after being pre-empted or woken.
    pub queued_ns: u64,
    /// How often it has been given a CPU.
    pub slices: u64,
}

impl SchedStat {
    /// Whether this kernel keeps these totals.
    pub fn are_kept() -> bool {
        Self::read(Task::main(std::process::id())).is_some()
    }

    /// Reads a thread's totals. Returns `None` if the thread has ended, or the kernel keeps none.
    pub fn read(task: Task) -> Option<Self> {
        let mut line = [0; 80];
        let length = File::open(task.path("schedstat"))
            .ok()?
            .read(&mut line)
            .ok()?;
        let mut numbers = str::from_utf8(&line[..length]).ok()?.split_whitespace();
        let mut next = || numbers.next()?.parse().ok();
        let totals = Self {
            running_ns: next()?,
            queued_ns: next()?,
            slices: next()?,
        };
        (totals.slices > 0).then_some(totals)
    }
}

/// Whether a thread is on a CPU now: it has been given one more often than it has left one. Its
/// state in `/proc` does not tell, as that is also `R` on a run queue.
pub fn is_on_cpu(task: Task) -> bool {
    let Some(totals) = SchedStat::read(task) else {
        return false;
    };
    let status = proc::text(task.path("status")).unwrap_or_default();
    let waits = proc::field(&status, "voluntary_ctxt_switches");
    let preemptions = proc::field(&status, "nonvoluntary_ctxt_switches");
    waits
        .zip(preemptions)
        .is_some_and(|(waits, preemptions)| totals.slices > waits + preemptions)
}
