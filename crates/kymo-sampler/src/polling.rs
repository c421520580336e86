//! Threads and their states from `/proc`, for where the kernel does not report them.

use std::collections::BTreeMap;

use kymo_store::State;

use crate::blocked;
use crate::observer::Observer;
use kymo_linux::clock;
use kymo_linux::proc::{self, Task};

/// The pause after a look is this many times as long as the CPU time of the shorter of the last two.
/// A look that was held up must not leave the threads unwatched.
const PAUSE_FACTOR: u64 = 30;

/// A thread's state, with the program counter and the stack pointer that tell its waits apart.
type Seen = (State, Option<(u64, u64)>);

pub fn look_at(task: Task) -> Option<Seen> {
    match blocked::position(task) {
        Ok(Some(it)) => Some((State::Blocked, Some((it.pc(), it.sp())))),
        _ => {
            let stat = task.stat().filter(|stat| !proc::has_exited(stat))?;
            Some((
                if stat.state == 'R' {
                    State::Running
                } else {
                    State::Blocked
                },
                None,
            ))
        }
    }
}

#[derive(Default)]
pub struct Polling {
    /// By pid, and then by tid. A thread that is gone stays for one more look, for its last samples.
    processes: BTreeMap<u32, BTreeMap<u32, Option<Seen>>>,
    due: u64,
    last_cost: u64,
}

impl Polling {
    pub fn watch(&mut self, pid: u32) {
        self.processes.entry(pid).or_default();
    }

    pub fn look(&mut self, observer: &mut Observer, now: u64) {
        if now < self.due {
            return;
        }
        let began = clock::own_cpu_time();
        for (pid, before) in &mut self.processes {
            let found = proc::tasks(*pid)
                .into_iter()
                .filter_map(|task| Some((task, look_at(task)?)));
            let mut threads = BTreeMap::new();
            for (task, seen) in found {
                observer.rename(task, task.name(), now);
                // The agent's word of an `exec` may have come since, and says that it runs.
                if before.get(&task.tid) != Some(&Some(seen))
                    || observer.state_of(task.tid) != Some(seen.0)
                {
                    observer.switch(task.tid, Some(seen.0), now);
                }
                threads.insert(task.tid, Some(seen));
            }
            for (tid, _) in before.iter().filter(|(_, seen)| seen.is_some()) {
                threads.entry(*tid).or_insert_with(|| {
                    observer.switch(*tid, None, now);
                    None
                });
            }
            observer.end_threads(now, |it| it.pid == *pid && !threads.contains_key(&it.tid));
            *before = threads;
        }
        self.processes.retain(|_, threads| !threads.is_empty());
        let cost = clock::own_cpu_time().saturating_sub(began);
        self.due = now + cost.min(std::mem::replace(&mut self.last_cost, cost)) * PAUSE_FACTOR;
    }
}
