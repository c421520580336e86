//! What changes when a container's wall stands around the recorder, or between it and a process.

use std::io::ErrorKind;
use std::path::Path;

use kymo_store::Process;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::Error;
use crate::proc::{self, Task};

/// No system id reaches this.
pub const PID_LIMIT: u32 = 1 << 22;
const MAX_REMEMBERED: usize = 32_768;

/// All that the recorder reads about a pid would otherwise be about another process.
pub fn check_proc() -> Result<(), Error> {
    let status = proc::text("/proc/self/status").ok_or(Error::ForeignProc)?;
    // It starts with the id in the namespace that `/proc` shows.
    if ids_in(&status).count() > 1 { Err(Error::ForeignProc) } else { Ok(()) }
}

/// A thread's id in each PID namespace, from the outermost on.
pub fn ids_in(status: &str) -> impl Iterator<Item = u32> {
    let ids = status.lines().find_map(|line| line.strip_prefix("NSpid:"));
    ids.unwrap_or_default().split_whitespace().filter_map(|it| it.parse().ok())
}

/// The ids by which a process in another PID namespace names its threads. The kernel's records have ours.
pub struct InnerIds {
    pub pid: u32,
    outer_pid: u32,
    outer: FxHashMap<u32, u32>,
    /// The threads at the last look.
    seen: FxHashSet<Task>,
}

impl InnerIds {
    pub fn new(outer_pid: u32, pid: u32) -> Self {
        Self { pid, outer_pid, outer: FxHashMap::default(), seen: FxHashSet::default() }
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

    fn look(&mut self) {
        if self.outer.len() > MAX_REMEMBERED {
            *self = Self::new(self.outer_pid, self.pid);
        }
        let tasks = FxHashSet::from_iter(proc::tasks(self.outer_pid));
        let pair = |it: &Task| Some((ids_in(&proc::text(it.path("status"))?).last()?, it.tid));
        self.outer.extend(tasks.difference(&self.seen).filter_map(pair));
        self.seen = tasks;
    }
}

/// How many seccomp filters the process with this name in `/proc` has.
pub fn seccomp_filters(process: &str) -> Option<usize> {
    kymo_abi::seccomp::filter_count(&std::fs::read(format!("/proc/{process}/status")).ok()?)
}

/// The gap of a live process that cannot load `agent`, or whose agent cannot reach the recorder.
pub fn cut_off(process: &Process, agent: &Path) -> Option<String> {
    let outside = Path::new("/proc").join(process.pid.to_string());
    let network = |of: &Path| std::fs::read_link(of.join("ns/net")).ok();
    let file = outside.join("root").join(agent.strip_prefix("/").ok()?).symlink_metadata();
    // A process that has ended has no files either, so this is asked afterwards.
    let cause = if network(&outside)? != network("/proc/self".as_ref())? {
        "has a network namespace of its own. Share Kymo's".into()
    } else if file.is_err_and(|it| it.kind() == ErrorKind::NotFound)
        && outside.join("root").exists()
    {
        format!("cannot see {}. Mount that folder there", agent.parent()?.display())
    } else {
        return None;
    };
    Some(format!(
        "The functions, markers and GPU work of {} are not recorded, as its container {cause}, or run Kymo inside",
        process.name
    ))
}
