//! Keeps a histogram of the durations of each function's long calls (10 µs or more), and its
//! slowest call. Medians and percentiles are read from them.

use std::collections::BTreeMap;

use kymo_store::{Category, Ending, NameId, Nanos, Run, ThreadId};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::aggregate::accumulator::{Accumulator, EndedRegion, ProcessGpuEvent};
use crate::id_map::IdMap;

/// A duration's bucket is its `f32` without this many low bits. That leaves the exponent and 8 bits
/// of the fraction, so a bucket is at most 2⁻⁸ = 0.4% wide.
const DROPPED_BITS: u32 = 15;

/// One call of a function, or one instance of a marked range. Instances are ordered by duration.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Instance {
    /// How long it took.
    pub duration: Nanos,
    /// When it began.
    pub start: Nanos,
    /// The thread that it ran on.
    pub thread: ThreadId,
    /// Its place among the long instances of its name on its thread, from one.
    pub number: u64,
}

/// The durations of the long instances of one name.
#[derive(Default, Serialize, Deserialize)]
pub struct Durations {
    /// How many instances fell into each bucket.
    buckets: BTreeMap<u16, u64>,
    pub slowest: Instance,
}

impl Durations {
    fn add(&mut self, instance: Instance) {
        let bucket = (instance.duration.0 as f32).to_bits() >> DROPPED_BITS;
        *self.buckets.entry(bucket as u16).or_default() += 1;
        self.slowest = self.slowest.max(instance);
    }

    /// How many instances were long.
    pub fn count(&self) -> u64 {
        self.buckets.values().sum()
    }

    /// The nanoseconds that `percent` of all `calls` do not exceed. The calls that are not counted
    /// here are taken to be short, and the result is `None` if it lies among those.
    pub fn percentile(&self, percent: u64, calls: u64) -> Option<u64> {
        // By the nearest-rank method, the wanted call is number ⌈calls·percent/100⌉ from the shortest.
        let rank = (calls * percent).div_ceil(100);
        let mut passed = calls.checked_sub(self.count())?;
        if rank <= passed {
            return None;
        }
        for (bucket, count) in &self.buckets {
            passed += count;
            if rank <= passed {
                let middle = (u32::from(*bucket) << DROPPED_BITS) | (1 << (DROPPED_BITS - 1));
                return Some((f32::from_bits(middle) as u64).min(self.slowest.duration.0));
            }
        }
        None
    }
}

/// The durations of each name that has long instances.
pub type DurationsByName = FxHashMap<NameId, Durations>;

/// The accumulator of [`DurationsByName`].
pub struct DurationCounter<'a> {
    run: &'a Run,
    /// How many long instances of each name each thread has had.
    numbers: FxHashMap<(ThreadId, NameId), u64>,
    by_name: DurationsByName,
}

impl<'a> Accumulator<'a> for DurationCounter<'a> {
    type Output = DurationsByName;

    fn new(run: &'a Run) -> Self {
        Self {
            run,
            numbers: FxHashMap::default(),
            by_name: DurationsByName::default(),
        }
    }

    fn region(&mut self, ended: &EndedRegion) {
        let EndedRegion {
            thread,
            region,
            is_outermost,
        } = *ended;
        let is_whole_call = region.is_call && region.ending == Ending::Returned;
        if !ended.is_long()
            || !is_outermost
            || !is_whole_call
            || self.run.names[region.name.index()].category == Category::Process
        {
            return;
        }
        let number = self.numbers.entry((thread, region.name)).or_default();
        *number += 1;
        let instance = Instance {
            duration: ended.duration(),
            start: region.start,
            thread,
            number: *number,
        };
        self.by_name.entry(region.name).or_default().add(instance);
    }

    fn gpu(&mut self, gpu: &ProcessGpuEvent) {
        if let Some(call) = gpu.as_region() {
            self.region(&call);
        }
    }

    fn finish(self) -> DurationsByName {
        self.by_name
    }

    fn merge(into: &mut DurationsByName, other: DurationsByName, ids: &IdMap) {
        for (name, Durations { buckets, slowest }) in other {
            let durations = into.entry(ids.name(name)).or_default();
            for (bucket, count) in buckets {
                *durations.buckets.entry(bucket).or_default() += count;
            }
            let slowest = Instance {
                start: ids.time(slowest.start),
                thread: ids.thread(slowest.thread),
                ..slowest
            };
            durations.slowest = durations.slowest.max(slowest);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn durations(values: &[u64]) -> Durations {
        let mut durations = Durations::default();
        for value in values {
            durations.add(Instance {
                duration: Nanos(*value),
                ..Instance::default()
            });
        }
        durations
    }

    proptest! {
        #[test]
        fn a_percentile_is_within_half_a_bucket_of_the_exact_one(
            mut values in prop::collection::vec(10_000..1u64 << 40, 1..30),
            percent in 1..=100usize,
        ) {
            let found = durations(&values).percentile(percent as u64, values.len() as u64).unwrap();
            values.sort_unstable();
            let exact = values[(values.len() * percent).div_ceil(100) - 1];
            prop_assert!(found.abs_diff(exact) <= exact / 500 + 1);
        }
    }

    #[test]
    fn a_percentile_that_lies_among_the_short_calls_is_not_known() {
        let two_of_four = durations(&[16_384, 16_384]);
        assert_eq!(two_of_four.percentile(50, 4), None);
        assert_eq!(two_of_four.percentile(51, 4), Some(16_384));
    }
}
