//! Gives every process and thread of a run (a stored recording) a pid and a tid of its own.
//!
//! Trace viewers merge whatever has equal ids. The system's ids repeat between hosts, between
//! recordings and within long ones, so a repeated id is replaced by one that no system gives out.

use kymo_store::Run;
use rustc_hash::FxHashSet;

/// The first substitute id. Linux's ids end at 2^22.
const SUBSTITUTE_IDS: u32 = 1 << 23;

/// The ids under which a thread is shown.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PidTid {
    /// The id of its process.
    pub pid: u32,
    /// The id of the thread. For a main thread it equals `pid`.
    pub tid: u32,
}

/// The ids under which a run's processes and threads are shown.
pub struct SystemIds {
    /// The pid of each process, by [`kymo_store::ProcessId`].
    pub pids: Vec<u32>,
    /// The ids of each thread, by [`kymo_store::ThreadId`].
    pub threads: Vec<PidTid>,
    /// The first of the ids that nothing has, for tracks that must pass for threads.
    pub unused: u32,
}

impl SystemIds {
    /// Chooses the ids for `run`. The first user of a system's id keeps it.
    pub fn new(run: &Run) -> Self {
        let mut used = FxHashSet::default();
        let mut pids = Vec::new();
        for process in &run.processes {
            pids.push(claim(process.pid, &mut used));
        }
        let mut threads = Vec::new();
        for thread in &run.threads {
            let pid = pids[thread.process.index()];
            let tid = if run.is_main(thread) {
                pid
            } else {
                claim(thread.tid, &mut used)
            };
            threads.push(PidTid { pid, tid });
        }
        Self {
            pids,
            threads,
            unused: SUBSTITUTE_IDS + used.len() as u32,
        }
    }
}

/// Marks `wanted` as used and returns it, or a substitute if it is taken.
fn claim(wanted: u32, used: &mut FxHashSet<u32>) -> u32 {
    let id = if used.contains(&wanted) {
        SUBSTITUTE_IDS + used.len() as u32
    } else {
        wanted
    };
    used.insert(id);
    id
}

#[cfg(test)]
mod tests {
    use kymo_store::{Process, ProcessId, Thread};

    use super::*;

    #[test]
    fn a_repeated_pid_is_replaced_and_its_main_thread_follows() {
        let mut run = Run::default();
        for process in ProcessId::all(2) {
            run.processes.push(Process {
                pid: 7,
                ..Process::default()
            });
            run.threads.push(Thread {
                process,
                tid: 7,
                ..Thread::default()
            });
        }
        let ids = SystemIds::new(&run);
        let substitute = SUBSTITUTE_IDS + 1;
        assert_eq!(ids.pids, [7, substitute]);
        assert_eq!(
            ids.threads[1],
            PidTid {
                pid: substitute,
                tid: substitute
            }
        );
        assert!(ids.unused > substitute);
    }
}
