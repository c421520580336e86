//! Adds up how long threads waited for each lock, condition or barrier.
//!
//! It goes by traced calls such as `pthread_mutex_lock`, which `--locks` records with a note that
//! names the object and the thread that held it.

use std::collections::BTreeMap;

use kymo_store::{NameId, Note, ProcessId, Run, ThreadId};
use serde::{Deserialize, Serialize};

use crate::aggregate::accumulator::{Accumulator, EndedRegion};
use crate::id_map::IdMap;

/// A program may have a lock in each of its objects. Those beyond this many stand at address zero.
const MAX_LOCKS: usize = 100_000;

/// What some waits have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ContendedLock {
    /// The process that has the object.
    pub process: ProcessId,
    /// The function that waited for it.
    pub call: NameId,
    /// The address of the object.
    pub address: u64,
    /// The system's id of the thread that was in the way, or zero if that is not known.
    pub holder: u32,
}

/// The sums of some waits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LockTotals {
    /// How many waits there were.
    pub waits: u64,
    /// How long they took together.
    pub total_ns: u64,
}

/// The waits for each lock and holder.
pub type LockWaits = BTreeMap<ContendedLock, LockTotals>;

fn add(locks: &mut LockWaits, mut lock: ContendedLock, more: LockTotals) {
    if locks.len() >= MAX_LOCKS && !locks.contains_key(&lock) {
        lock.address = 0;
        lock.holder = 0;
    }
    let totals = locks.entry(lock).or_default();
    totals.waits = totals.waits.saturating_add(more.waits);
    totals.total_ns = totals.total_ns.saturating_add(more.total_ns);
}

/// The accumulator of [`LockWaits`].
pub struct LockWaitCounter<'a> {
    run: &'a Run,
    /// For each thread, what its open call waits for. The time is known only when the call ends.
    waiting_for: Vec<Option<ContendedLock>>,
    locks: LockWaits,
}

impl<'a> Accumulator<'a> for LockWaitCounter<'a> {
    type Output = LockWaits;

    fn new(run: &'a Run) -> Self {
        Self {
            run,
            waiting_for: vec![None; run.threads.len()],
            locks: LockWaits::new(),
        }
    }

    fn note(&mut self, thread: ThreadId, call: NameId, note: Note) {
        if let Note::Wait { address, holder } = note {
            let process = self.run.threads[thread.index()].process;
            self.waiting_for[thread.index()] = Some(ContendedLock {
                process,
                call,
                address,
                holder,
            });
        }
    }

    fn region(&mut self, ended: &EndedRegion) {
        if let Some(lock) = self.waiting_for[ended.thread.index()].take() {
            add(
                &mut self.locks,
                lock,
                LockTotals {
                    waits: 1,
                    total_ns: ended.duration().0,
                },
            );
        }
    }

    fn finish(self) -> LockWaits {
        self.locks
    }

    fn merge(into: &mut LockWaits, other: LockWaits, ids: &IdMap) {
        for (lock, totals) in other {
            let lock = ContendedLock {
                process: ids.process(lock.process),
                call: ids.name(lock.call),
                ..lock
            };
            add(into, lock, totals);
        }
    }
}
