//! Linux namespaces, for when the recorder or a profiled process is in a container.
//!
//! A process in a nested PID namespace has two ids for each thread. The *inner* id is the one that it
//! sees itself, and the *outer* id is the one that the recorder and perf's records use.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use kymo_store::Process;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::proc::{self, Task};

/// The kernel's bound on thread ids. This bit marks a made-up id, which no real thread can have.
pub const PID_LIMIT: u32 = 1 << 22;
/// The number of threads after which the table of ids starts anew, which keeps memory bounded.
const MAX_REMEMBERED: usize = 32_768;

/// `/proc` is missing, or shows the processes of another PID namespace.
#[derive(Debug)]
pub struct ForeignProc;

/// Checks that `/proc` belongs to this process's PID namespace. Otherwise, all that the recorder
/// reads about a pid would be about another process.
pub fn check_proc() -> Result<(), ForeignProc> {
    let status = proc::text("/proc/self/status").ok_or(ForeignProc)?;
    // The list starts with the id in the namespace that `/proc` shows, and ends with our own.
    if ids_in(&status).count() > 1 {
        Err(ForeignProc)
    } else {
        Ok(())
    }
}

/// A thread's id in each PID namespace, from the outermost on, given its `status` file.
pub fn ids_in(status: &str) -> impl Iterator<Item = u32> {
    let ids = status.lines().find_map(|line| line.strip_prefix("NSpid:"));
    ids.unwrap_or_default()
        .split_whitespace()
        .filter_map(|id| id.parse().ok())
}

/// The table between the inner and the outer thread ids of one process in a nested PID namespace.
pub struct InnerIds {
    /// The inner id of the process.
    pub pid: u32,
    outer_pid: u32,
    /// The outer ids by the inner ones.
    outer: FxHashMap<u32, u32>,
    /// The inner ids by the outer ones, as far as both are known.
    inner: BTreeMap<u32, u32>,
    /// The threads that were listed when `/proc` was last read.
    seen: FxHashSet<Task>,
}

impl InnerIds {
    /// Starts the table for a process with these two ids.
    pub fn new(outer_pid: u32, pid: u32) -> Self {
        Self {
            pid,
            outer_pid,
            outer: FxHashMap::default(),
            inner: BTreeMap::from([(outer_pid, pid)]),
            seen: FxHashSet::default(),
        }
    }

    /// The outer id for an inner one. A thread that ended before `/proc` was read gets a made-up id.
    pub fn translate(&mut self, tid: u32) -> u32 {
        if tid == self.pid {
            return self.outer_pid;
        }
        if !self.outer.contains_key(&tid) {
            self.read_new_threads();
        }
        *self.outer.entry(tid).or_insert(tid | PID_LIMIT)
    }

    /// Whether the inner id is known of the thread with the outer id `tid`.
    pub fn knows_outer(&mut self, tid: u32) -> bool {
        let task = Task {
            pid: self.outer_pid,
            tid,
        };
        if !self.inner.contains_key(&tid) && !task.has_ended() {
            self.read_new_threads();
        }
        self.inner.contains_key(&tid)
    }

    /// The highest inner id that the thread with the outer id `tid` can have. Each new thread in the
    /// namespace takes the next id of both kinds, and threads outside it take only outer ones.
    pub fn highest_possible(&self, tid: u32) -> u32 {
        let earlier = self.inner.range(..tid).next_back();
        earlier.map_or(u32::MAX, |(outer, inner)| inner.saturating_add(tid - outer))
    }

    /// Notes that these are the ids of one thread.
    pub fn pair(&mut self, inner: u32, outer: u32) {
        self.outer.insert(inner, outer);
        self.inner.insert(outer, inner);
    }

    /// Adds the threads that `/proc` lists and the table lacks.
    fn read_new_threads(&mut self) {
        if self.outer.len() > MAX_REMEMBERED {
            *self = Self::new(self.outer_pid, self.pid);
        }
        let tasks = FxHashSet::from_iter(proc::tasks(self.outer_pid));
        for task in &tasks - &self.seen {
            let inner = proc::text(task.path("status")).and_then(|status| ids_in(&status).last());
            // A thread that is ending shows zero. One that was missed before keeps its made-up id.
            let is_new = |inner: &u32| {
                *inner != 0 && self.outer.get(inner).is_none_or(|id| id & PID_LIMIT == 0)
            };
            if let Some(inner) = inner.filter(is_new) {
                self.pair(inner, task.tid);
            }
        }
        self.seen = tasks;
    }
}

/// How many seccomp filters the process with this name in `/proc` has.
pub fn seccomp_filters(process: &str) -> Option<usize> {
    kymo_abi::seccomp::filter_count(&std::fs::read(format!("/proc/{process}/status")).ok()?)
}

/// The files that a program needs in order to be recorded from inside.
pub struct Preloaded {
    /// The agent, which is the library that is preloaded into the program.
    pub agent: PathBuf,
    /// The recorder's socket file. Only a program in another network namespace needs it.
    pub socket: PathBuf,
}

/// The message for a live process whose container hides the agent or the recorder's socket, if it does.
pub fn container_barrier(
    process: &Process,
    Preloaded { agent, socket }: &Preloaded,
) -> Option<String> {
    let outside = Path::new("/proc").join(process.pid.to_string());
    let network = |of: &Path| std::fs::read_link(of.join("ns/net")).ok();
    let is_hidden = |path: &Path| {
        let inside = outside
            .join("root")
            .join(path.strip_prefix("/").unwrap_or(path));
        // A process that has ended has no files either, so that is asked afterwards.
        inside
            .symlink_metadata()
            .is_err_and(|error| error.kind() == ErrorKind::NotFound)
            && outside.join("root").exists()
    };
    let cause = if is_hidden(agent) {
        format!(
            "cannot see {}. Mount that folder there",
            agent.parent()?.display()
        )
    } else if network(&outside)? != network("/proc/self".as_ref())? && is_hidden(socket) {
        "has a network namespace of its own. Share Kymo's".into()
    } else {
        return None;
    };
    Some(format!(
        "The functions, markers and GPU work of {} are not recorded, as its container {cause}, or run Kymo inside",
        process.name
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The table of a process that is gone, so that `/proc` adds nothing to it.
    fn table() -> InnerIds {
        InnerIds::new(PID_LIMIT - 100, 1)
    }

    #[test]
    fn a_status_file_lists_ids_from_the_outermost_namespace_on() {
        let status = "Name:\tsh\nNSpid:\t5120\t37\t1\nNSpgid:\t9\n";
        assert_eq!(Vec::from_iter(ids_in(status)), [5120, 37, 1]);
    }

    #[test]
    fn a_thread_that_was_never_seen_gets_an_id_that_no_real_thread_has() {
        let mut ids = table();
        ids.pair(2, PID_LIMIT - 90);
        assert_eq!(ids.translate(1), PID_LIMIT - 100);
        assert_eq!(ids.translate(2), PID_LIMIT - 90);
        assert_eq!(ids.translate(3), PID_LIMIT + 3);
    }

    #[test]
    fn inner_ids_grow_no_faster_than_outer_ones() {
        let mut ids = table();
        ids.pair(2, PID_LIMIT - 90);
        assert_eq!(ids.highest_possible(PID_LIMIT - 87), 5);
    }
}
