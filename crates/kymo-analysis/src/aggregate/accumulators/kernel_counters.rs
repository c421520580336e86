//! Adds up what a GPU's hardware counters, such as its floating-point operations or its bytes of
//! memory traffic, have counted in each kernel.

use std::collections::BTreeMap;

use kymo_store::{Arguments, NameId, Run};
use serde::{Deserialize, Serialize};

use crate::aggregate::accumulator::{Accumulator, ProcessGpuEvent};
use crate::id_map::IdMap;

/// The values of one counter, over the dispatches (the executions) of a kernel that have it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct DispatchValues {
    /// How many dispatches were counted.
    pub dispatches: u64,
    /// The sum of their values.
    pub sum: f64,
    /// The lowest value.
    pub min: f64,
    /// The highest value.
    pub max: f64,
}

impl DispatchValues {
    /// The mean value of a dispatch.
    pub fn mean(&self) -> f64 {
        self.sum / self.dispatches as f64
    }

    fn merge(&mut self, other: Self) {
        self.dispatches += other.dispatches;
        self.sum += other.sum;
        self.min = self.min.min(other.min);
        self.max = self.max.max(other.max);
    }
}

/// The values for each kernel and each counter's name.
pub type KernelCounters = BTreeMap<(NameId, String), DispatchValues>;

fn add(counters: &mut KernelCounters, kernel: NameId, counter: String, values: DispatchValues) {
    let entry = counters.entry((kernel, counter));
    entry
        .and_modify(|known| known.merge(values))
        .or_insert(values);
}

/// The accumulator of [`KernelCounters`].
#[derive(Default)]
pub struct KernelCounterReader {
    /// The names and values of the counters of the dispatch that comes next.
    pending: Vec<(String, f64)>,
    counters: KernelCounters,
}

impl Accumulator<'_> for KernelCounterReader {
    type Output = KernelCounters;

    fn new(_: &Run) -> Self {
        Self::default()
    }

    fn arguments(&mut self, arguments: Arguments) {
        for (counter, value) in arguments.counts() {
            self.pending.push((counter.into(), value));
        }
    }

    fn gpu(&mut self, gpu: &ProcessGpuEvent) {
        for (counter, value) in self.pending.drain(..) {
            let one = DispatchValues {
                dispatches: 1,
                sum: value,
                min: value,
                max: value,
            };
            add(&mut self.counters, gpu.event.name, counter, one);
        }
    }

    fn finish(self) -> KernelCounters {
        self.counters
    }

    fn merge(into: &mut KernelCounters, other: KernelCounters, ids: &IdMap) {
        for ((kernel, counter), values) in other {
            add(into, ids.name(kernel), counter, values);
        }
    }
}
