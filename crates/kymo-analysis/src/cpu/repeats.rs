//! How the durations of a repeated region are spread.

use std::collections::BTreeMap;

use kymo_store::{NameId, ThreadId};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::Summary;
use crate::aggregate::cache::Renaming;

/// Shorter regions are only counted, which keeps the busiest path of a report free.
pub const NOTABLE_NS: u64 = 10_000;
const LEAST_CALLS: u64 = 5;
/// Of a duration as an `f32`. What remains tells durations apart that differ by 0.4%.
const DROPPED_BITS: u32 = 15;

/// One call of a region.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Instance {
    pub duration: u64,
    pub start: u64,
    pub thread: ThreadId,
    /// Among the notable ones of its thread, from one.
    pub number: u64,
}

/// A region that was called several times, mostly for long enough to be told apart.
#[allow(missing_docs)]
pub struct Repeated {
    pub name: NameId,
    pub calls: u64,
    pub median_ns: u64,
    pub p99_ns: u64,
    pub slowest: Instance,
    /// Whether that one's number is the one that `--within` takes.
    pub is_numbered: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Repeats {
    /// The calls by rounded duration, and the slowest.
    by_name: FxHashMap<NameId, (BTreeMap<u16, u64>, Instance)>,
    #[serde(skip)]
    counts: FxHashMap<(ThreadId, NameId), u64>,
}

impl Repeats {
    pub fn add(&mut self, thread: ThreadId, name: NameId, start: u64, duration: u64) {
        let number = self.counts.entry((thread, name)).or_default();
        *number += 1;
        let (calls, slowest) = self.by_name.entry(name).or_default();
        *calls
            .entry(((duration as f32).to_bits() >> DROPPED_BITS) as u16)
            .or_default() += 1;
        *slowest = Instance {
            duration,
            start,
            thread,
            number: *number,
        }
        .max(*slowest);
    }

    pub fn absorb(&mut self, other: Self, ids: &Renaming) {
        for (name, (more, it)) in other.by_name {
            let (calls, slowest) = self.by_name.entry(ids.name(name)).or_default();
            more.into_iter()
                .for_each(|(key, more)| *calls.entry(key).or_default() += more);
            *slowest = Instance {
                start: ids.time(it.start),
                thread: ids.thread(it.thread),
                ..it
            }
            .max(*slowest);
        }
    }
}

impl Summary {
    /// The one with the most time first.
    pub fn repeated(&self) -> Vec<Repeated> {
        let describe = |(name, (notable, slowest)): (&NameId, &(BTreeMap<u16, u64>, Instance))| {
            let (calls, counted) = (
                self.totals[name.index()].calls,
                notable.values().sum::<u64>(),
            );
            let percentile = |percent: u64| {
                let mut left = (calls * percent)
                    .div_ceil(100)
                    .checked_sub(calls.checked_sub(counted)? + 1)?;
                let (key, _) = notable
                    .iter()
                    .find(|(_, it)| left.checked_sub(**it).map(|it| left = it).is_none())?;
                let middle =
                    f32::from_bits(u32::from(*key) << DROPPED_BITS | 1 << (DROPPED_BITS - 1));
                Some((middle as u64).min(slowest.duration))
            };
            let (median_ns, p99_ns) = (
                percentile(50).filter(|_| calls >= LEAST_CALLS)?,
                percentile(99)?,
            );
            Some(Repeated {
                name: *name,
                calls,
                median_ns,
                p99_ns,
                slowest: *slowest,
                is_numbered: counted == calls && self.is_whole,
            })
        };
        let mut all = Vec::from_iter(self.repeats.by_name.iter().filter_map(describe));
        all.sort_by_key(|it| {
            (
                std::cmp::Reverse(self.totals[it.name.index()].total_ns),
                it.name,
            )
        });
        all
    }
}
