//! What the threads that read Python's frames share with the sampler.

use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashMap;

use super::process::Process;
use super::snapshot::Snapshot;
use kymo_linux::proc;

/// Snapshots past this many are dropped. The sampler may stall when storage does.
const MAX_SNAPSHOTS: usize = 4096;

/// The state that the sampler and all reader threads use.
pub struct Shared {
    /// The known processes by pid, each with its interpreter if it has one.
    processes: Mutex<FxHashMap<u32, Option<Arc<Process>>>>,
    /// The Python frames that wait for the sampler, by the thread id and the time of their sample.
    snapshots: Mutex<FxHashMap<(u32, u64), Snapshot>>,
    /// Whether a reader may spin on an idle CPU.
    pub has_spare_cpu: AtomicBool,
    /// Whether a reader has lacked the permission to read the program's memory.
    pub is_refused: AtomicBool,
    /// The readings so far, and how long they have held the program up.
    pub readings: AtomicU64,
    pub cost_ns: AtomicU64,
    /// Wakes the sampler.
    bell: Arc<OwnedFd>,
}

impl Shared {
    pub fn new(bell: Arc<OwnedFd>) -> Self {
        let (processes, snapshots, has_spare_cpu, is_refused, readings, cost_ns) =
            Default::default();
        Self {
            processes,
            snapshots,
            has_spare_cpu,
            is_refused,
            readings,
            cost_ns,
            bell,
        }
    }

    pub fn processes(&self) -> MutexGuard<'_, FxHashMap<u32, Option<Arc<Process>>>> {
        self.processes
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    pub fn snapshots(&self) -> MutexGuard<'_, FxHashMap<(u32, u64), Snapshot>> {
        self.snapshots
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    pub fn add_snapshot(&self, tid: u32, time: u64, snapshot: Snapshot) {
        let mut snapshots = self.snapshots();
        if snapshots.len() < MAX_SNAPSHOTS {
            snapshots.insert((tid, time), snapshot);
        }
    }

    pub fn wake_sampler(&self) {
        let _ = rustix::io::write(&*self.bell, &1u64.to_ne_bytes());
    }

    /// The Python interpreter of a process, if it has one.
    pub fn interpreter_of(&self, pid: u32) -> Option<Arc<Process>> {
        if let Some(known) = self.processes().get(&pid) {
            return known.clone();
        }
        // The sampler has yet to hear of this process. A forked child has its parent's layout.
        let parent = proc::stat(pid)?.ppid as u32;
        self.processes().get(&parent)?.clone()
    }
}
