//! Finds threads and their states by polling `/proc`, for where perf does not report them.

use std::collections::BTreeMap;

use kymo_linux::clock;
use kymo_linux::proc::{self, Task};
use kymo_store::ThreadState;

use crate::blocked;
use crate::observer::Observer;

/// The pause after a poll is this many times its CPU time, so that polling takes 3% of a CPU.
const PAUSE_FACTOR: u64 = 30;

/// What `/proc` shows of a thread.
#[derive(Clone, Copy, PartialEq)]
pub struct Seen {
    pub state: ThreadState,
    /// Where a blocked thread waits. A change of place shows that one wait has followed another.
    place: Option<WaitPlace>,
}

#[derive(Clone, Copy, PartialEq)]
struct WaitPlace {
    pc: u64,
    sp: u64,
}

/// Reads a thread's state. Returns `None` if the thread has ended.
pub fn look_at(task: Task) -> Option<Seen> {
    if let Ok(Some(registers)) = blocked::blocked_registers(task) {
        let place = WaitPlace {
            pc: registers.pc(),
            sp: registers.sp(),
        };
        return Some(Seen {
            state: ThreadState::Blocked,
            place: Some(place),
        });
    }
    let stat = task.stat().filter(|stat| !proc::has_exited(stat))?;
    let state = if stat.state == 'R' {
        ThreadState::Running
    } else {
        ThreadState::Blocked
    };
    Some(Seen { state, place: None })
}

/// Whether `/proc` shows a thread in this state.
pub fn is_in_state(task: Task, state: ThreadState) -> bool {
    look_at(task).is_some_and(|seen| seen.state == state)
}

/// The threads of one process by their ids, as the last poll saw them. A thread that has ended stays
/// as `None` for one more poll, so that its last samples still find it.
type PolledThreads = BTreeMap<u32, Option<Seen>>;

/// The processes that are polled, and when the next poll is due.
#[derive(Default)]
pub struct Polling {
    processes: BTreeMap<u32, PolledThreads>,
    due: u64,
    /// The CPU time of the last poll.
    last_cost: u64,
}

impl Polling {
    /// Polls this process from now on, until it has no threads.
    pub fn watch(&mut self, pid: u32) {
        self.processes.entry(pid).or_default();
    }

    /// Polls all processes if that is due, and tells `observer` what has changed.
    pub fn look(&mut self, observer: &mut Observer, now: u64) {
        if now < self.due {
            return;
        }
        let began = clock::own_cpu_time();
        for (pid, threads) in &mut self.processes {
            *threads = poll_process(*pid, threads, observer, now);
        }
        self.processes.retain(|_, threads| !threads.is_empty());
        let cost = clock::own_cpu_time().saturating_sub(began);
        // One poll that was held up must not leave the threads unwatched, so the cheaper of two counts.
        self.due = now + cost.min(self.last_cost) * PAUSE_FACTOR;
        self.last_cost = cost;
    }
}

fn poll_process(
    pid: u32,
    before: &PolledThreads,
    observer: &mut Observer,
    now: u64,
) -> PolledThreads {
    let mut threads = PolledThreads::new();
    for task in proc::tasks(pid) {
        let Some(seen) = look_at(task) else { continue };
        observer.rename(task, task.name(), now);
        let has_changed = before.get(&task.tid) != Some(&Some(seen));
        // The command that reports an `exec` may have come since the last poll, and says that the thread runs.
        if has_changed || observer.state_of(task.tid) != Some(seen.state) {
            observer.switch(task.tid, Some(seen.state), now);
        }
        threads.insert(task.tid, Some(seen));
    }
    for (&tid, seen) in before {
        if seen.is_some() && !threads.contains_key(&tid) {
            observer.switch(tid, None, now);
            threads.insert(tid, None);
        }
    }
    observer.end_threads(now, |task| {
        task.pid == pid && !threads.contains_key(&task.tid)
    });
    threads
}
