//! What the notes on regions add up to, and each rank's share of the regions.

use std::collections::BTreeMap;

use kymo_store::*;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

/// A program may have a lock in each of its objects. Later ones stand at address zero.
const MAX_LOCKS: usize = 100_000;

/// What threads waited for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct LockWait {
    pub process: ProcessId,
    pub call: NameId,
    pub address: u64,
    /// The system id of the thread that was in the way, or zero.
    pub holder: u32,
}

/// The innermost region of a thread, when its process or the recording ended first.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct OpenCall {
    pub name: NameId,
    pub duration: u64,
}

/// Each sum is a count, and then bytes or nanoseconds.
#[derive(Default, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Runtimes {
    /// By sender and receiver. One-sided calls count in the direction of their data.
    pub messages: BTreeMap<[u32; 2], [u64; 2]>,
    pub locks: BTreeMap<LockWait, [u64; 2]>,
    pub open_calls: BTreeMap<ThreadId, OpenCall>,
    /// The regions and the GPU work of processes that have a rank.
    pub by_process: FxHashMap<(ProcessId, NameId), [u64; 2]>,
}

pub fn add(sums: &mut [u64; 2], more: [u64; 2]) {
    *sums = [0, 1].map(|index| sums[index].saturating_add(more[index]));
}

impl Runtimes {
    pub(crate) fn add_traffic(&mut self, rank: u32, note: Note) {
        let ends = match note {
            Note::Send(Transmission { peer, .. })
            | Note::Access {
                is_write: true,
                peer,
                ..
            } => [rank, peer],
            Note::Access { peer, .. } => [peer, rank],
            _ => return,
        };
        add(self.messages.entry(ends).or_default(), [1, note.bytes()]);
    }

    pub(crate) fn add_waits(&mut self, wait: LockWait, sums: [u64; 2]) {
        let has_room = self.locks.len() < MAX_LOCKS || self.locks.contains_key(&wait);
        add(
            self.locks
                .entry(if has_room {
                    wait
                } else {
                    LockWait {
                        address: 0,
                        holder: 0,
                        ..wait
                    }
                })
                .or_default(),
            sums,
        );
    }

    pub(crate) fn absorb(&mut self, other: Self, ids: &Ids, names: &[NameId]) {
        let (process, name) = (
            |id: ProcessId| ids.processes[id.index()],
            |id: NameId| names[id.index()],
        );
        other
            .messages
            .into_iter()
            .for_each(|(ends, sums)| add(self.messages.entry(ends).or_default(), sums));
        other.locks.into_iter().for_each(|(it, sums)| {
            self.add_waits(
                LockWait {
                    process: process(it.process),
                    call: name(it.call),
                    ..it
                },
                sums,
            )
        });
        self.open_calls
            .extend(other.open_calls.into_iter().map(|(id, it)| {
                (
                    ids.threads[id.index()],
                    OpenCall {
                        name: name(it.name),
                        ..it
                    },
                )
            }));
        self.by_process.extend(
            other
                .by_process
                .into_iter()
                .map(|((id, own), sums)| ((process(id), name(own)), sums)),
        );
    }
}
