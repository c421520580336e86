//! The SDK's counts, which come summed and at times by instance too.

use kymo_abi::rocprofiler::MAX_COUNTERS;
use rustc_hash::FxHashMap;

use super::Record;
use crate::counts::{Counted, summed};

#[derive(Default)]
pub struct Counters {
    /// By dispatch or agent, until its sums come.
    instances: FxHashMap<u64, Counted>,
}

impl Counters {
    pub fn add_instances(&mut self, record: Record) -> Option<()> {
        let all = self.instances.entry(record.long(0)?).or_default();
        all.resize_with(MAX_COUNTERS, Default::default);
        for [[place @ .., counter], value] in record.0[8..].as_chunks::<8>().0.as_chunks().0 {
            *all.get_mut(usize::from(*counter))?
                .0
                .entry(*place)
                .or_default() += f64::from_le_bytes(*value);
        }
        Some(())
    }

    pub fn take(&mut self, key: u64, sums: impl Iterator<Item = f64>) -> Counted {
        self.instances.remove(&key).unwrap_or_else(|| summed(sums))
    }
}
