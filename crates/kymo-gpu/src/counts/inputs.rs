//! The hardware counters that were chosen for a recording, and the lists of their values.

use kymo_abi::gpu::hardware::MAX_COUNTERS;
use kymo_abi::message::items;

use crate::derived::value::CounterValue;

/// A value for each chosen counter, in their order. That of one which the GPU lacks is missing.
pub type CountedValues = Vec<CounterValue>;

/// Reads an array of `f64`s, each of which is a counter's sum over its instances, or NaN.
pub fn read_sums(bytes: &[u8]) -> CountedValues {
    items(bytes).map(CounterValue::from_sum).collect()
}

/// Which of the chosen counters are *levels*, such as shares, whose values over time do not add up.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct LevelSet {
    bits: u64,
}

const _: () = assert!(MAX_COUNTERS <= u64::BITS as usize);

impl LevelSet {
    /// Adds the chosen counter with this index.
    pub fn insert(&mut self, index: usize) {
        self.bits |= 1 << index;
    }

    /// Adds all counters of `other`.
    pub fn insert_all(&mut self, other: Self) {
        self.bits |= other.bits;
    }

    /// Whether the chosen counter with this index is a level.
    pub fn contains(self, index: usize) -> bool {
        self.bits >> index & 1 == 1
    }
}
