//! The longest waits of threads, and the longest stretches of work on streams.

use kymo_store::{DeviceId, GpuEvent, ProcessId, Run, ThreadId};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::aggregate::cache::Renaming;
use crate::waits::class::Cause;

/// How many are kept at least. The ranks of a job share them.
const KEPT: usize = 1 << 16;
const KEPT_BY_RANK: usize = 64;
/// Work that follows other work as closely as this was queued behind it.
pub const QUEUED_NS: u64 = 10_000;

/// What does work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Actor {
    Thread(ThreadId),
    Stream(ProcessId, DeviceId, u32),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Stay {
    pub start: u64,
    pub end: u64,
    pub actor: Actor,
    pub cause: Cause,
    /// For a wait, the rank that has ended it. For work, the thread that has launched the first.
    pub other: Option<u32>,
}

#[derive(Serialize, Deserialize)]
pub struct Stays {
    pub all: Vec<Stay>,
    kept: usize,
    least_ns: u64,
    /// Each stream's last.
    #[serde(skip)]
    growing: FxHashMap<Actor, Stay>,
}

impl Stays {
    pub fn new(run: &Run) -> Self {
        let own = run
            .processes
            .iter()
            .filter(|it| it.rank.is_some())
            .count()
            .max(1);
        let ranks = run
            .processes
            .iter()
            .filter_map(|it| it.ranks)
            .max()
            .unwrap_or(1)
            .max(1) as usize;
        let kept = (KEPT * own / ranks).clamp(KEPT_BY_RANK, KEPT);
        Self {
            all: Vec::new(),
            kept,
            least_ns: 0,
            growing: FxHashMap::default(),
        }
    }

    pub fn add(&mut self, stay: Stay) {
        if stay.end - stay.start <= self.least_ns {
            return;
        }
        self.all.push(stay);
        if self.all.len() > 2 * self.kept {
            let (_, first_left_out, _) = self
                .all
                .select_nth_unstable_by_key(self.kept, |it| std::cmp::Reverse(it.end - it.start));
            self.least_ns = first_left_out.end - first_left_out.start;
            self.all.truncate(self.kept);
        }
    }

    pub fn add_work(&mut self, process: ProcessId, it: &GpuEvent) {
        let Some(actor) = it
            .stream()
            .map(|(device, stream)| Actor::Stream(process, device, stream))
        else {
            return;
        };
        match self.growing.get_mut(&actor) {
            Some(last) if (last.start..last.end + QUEUED_NS).contains(&it.start.0) => {
                last.end = last.end.max(it.end.0)
            }
            _ => {
                let new = Stay {
                    start: it.start.0,
                    end: it.end.0,
                    actor,
                    cause: Cause::Gpu,
                    other: it.origin.thread.map(u32::from),
                };
                self.growing
                    .insert(actor, new)
                    .into_iter()
                    .for_each(|last| self.add(last));
            }
        }
    }

    pub fn finish(&mut self) {
        self.all
            .extend(std::mem::take(&mut self.growing).into_values());
    }

    pub fn absorb(&mut self, other: Self, ids: &Renaming) {
        for it in other.all {
            let (actor, other) = match it.actor {
                Actor::Thread(id) => (Actor::Thread(ids.thread(id)), it.other),
                Actor::Stream(process, device, stream) => (
                    Actor::Stream(
                        ids.process(process),
                        ids.part.devices[device.index()],
                        stream,
                    ),
                    it.other.map(|it| ids.thread(ThreadId(it)).0),
                ),
            };
            self.add(Stay {
                start: ids.time(it.start),
                end: ids.time(it.end),
                actor,
                other,
                ..it
            });
        }
    }
}
