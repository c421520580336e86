//! What changes when a container's wall stands around the recorder, or between it and a process.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use kymo_store::Process;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::proc::{self, Task};

/// No system id reaches this.
pub const PID_LIMIT: u32 = 1 << 22;
const MAX_REMEMBERED: usize = 32_768;

/// `/proc` is missing, or shows the processes of another PID namespace.
#[derive(Debug)]
pub struct ForeignProc;

/// All that the recorder reads about a pid would otherwise be about another process.
pub fn check_proc() -> Result<(), ForeignProc> {
    let status = proc::text("/proc/self/status").ok_or(ForeignProc)?;
    // It starts with the id in the namespace that `/proc` shows.
    if ids_in(&status).count() > 1 {
        Err(ForeignProc)
    } else {
        Ok(())
    }
}

/// A thread's id in each PID namespace, from the outermost on.
pub fn ids_in(status: &str) -> impl Iterator<Item = u32> {
    let ids = status.lines().find_map(|line| line.strip_prefix("NSpid:"));
    ids.unwrap_or_default()
        .split_whitespace()
        .filter_map(|it| it.parse().ok())
}

/// The ids by which a process in another PID namespace names its threads. The kernel's records have ours.
pub struct InnerIds {
    pub pid: u32,
    outer_pid: u32,
    outer: FxHashMap<u32, u32>,
    /// The inner ids by ours, as far as both are known.
    inner: BTreeMap<u32, u32>,
    /// The threads at the last look.
    seen: FxHashSet<Task>,
}

impl InnerIds {
    pub fn new(outer_pid: u32, pid: u32) -> Self {
        Self {
            pid,
            outer_pid,
            outer: FxHashMap::default(),
            inner: BTreeMap::from([(outer_pid, pid)]),
            seen: FxHashSet::default(),
        }
    }

    /// A thread that ended before anyone looked gets an id that no other has.
    pub fn translate(&mut self, tid: u32) -> u32 {
        if tid == self.pid {
            return self.outer_pid;
        }
        if !self.outer.contains_key(&tid) {
            self.look();
        }
        *self.outer.entry(tid).or_insert(tid | PID_LIMIT)
    }

    /// Whether the inner id is known of the thread that has our id `tid`.
    pub fn knows_outer(&mut self, tid: u32) -> bool {
        if !self.inner.contains_key(&tid)
            && !(Task {
                pid: self.outer_pid,
                tid,
            })
            .has_ended()
        {
            self.look();
        }
        self.inner.contains_key(&tid)
    }

    /// The highest inner id that the thread with our id `tid` can have. Each new thread in there
    /// takes the next id in both namespaces, and others take only ours.
    pub fn highest_possible(&self, tid: u32) -> u32 {
        let earlier = self.inner.range(..tid).next_back();
        earlier.map_or(u32::MAX, |(outer, inner)| inner.saturating_add(tid - outer))
    }

    /// Notes that these are the ids of one thread.
    pub fn pair(&mut self, inner: u32, outer: u32) {
        self.outer.insert(inner, outer);
        self.inner.insert(outer, inner);
    }

    fn look(&mut self) {
        if self.outer.len() > MAX_REMEMBERED {
            *self = Self::new(self.outer_pid, self.pid);
        }
        let tasks = FxHashSet::from_iter(proc::tasks(self.outer_pid));
        for task in &tasks - &self.seen {
            let inner = proc::text(task.path("status")).and_then(|status| ids_in(&status).last());
            // A thread that is ending shows zero. One that a look has missed has a stand-in by now.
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

/// The files that a program needs in order to join.
pub struct Preloaded {
    pub agent: PathBuf,
    /// Only a program in another network namespace needs this one.
    pub socket: PathBuf,
}

/// The gap of a live process that cannot load the agent, or whose agent cannot reach the recorder.
pub fn cut_off(process: &Process, Preloaded { agent, socket }: &Preloaded) -> Option<String> {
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
