//! The SDK's counts, which come summed and at times by instance too. A device's run on from their start.

use kymo_abi::rocprofiler::MAX_COUNTERS;
use kymo_store::DeviceId;
use rustc_hash::FxHashMap;

use super::Record;
use crate::counts::{Counted, summed};

#[derive(Default)]
pub struct Counters {
    /// By dispatch or agent, until its sums come.
    instances: FxHashMap<u64, Counted>,
    /// The last reading of each, with its time.
    so_far: FxHashMap<DeviceId, (u64, Counted)>,
}

impl Counters {
    pub fn add_instances(&mut self, record: Record) -> Option<()> {
        let all = self.instances.entry(record.long(0)?).or_default();
        all.resize_with(MAX_COUNTERS, Default::default);
        for [[place @ .., counter], value] in record.0[8..].as_chunks::<8>().0.as_chunks().0 {
            *all.get_mut(usize::from(*counter))?.0.entry(*place).or_default() +=
                f64::from_le_bytes(*value);
        }
        Some(())
    }

    pub fn take(&mut self, key: u64, sums: impl Iterator<Item = f64>) -> Counted {
        self.instances.remove(&key).unwrap_or_else(|| summed(sums))
    }

    /// Turns a reading into what was counted since the last, and returns the time of that one.
    pub fn since_last(
        &mut self,
        device: DeviceId,
        time: u64,
        levels: u64,
        now: &mut Counted,
    ) -> u64 {
        let (start, before) =
            self.so_far.insert(device, (time, now.clone())).unwrap_or((time, Vec::new()));
        for (_, (now, before)) in
            now.iter_mut().zip(before).enumerate().filter(|it| levels >> it.0 & 1 == 0)
        {
            for (place, value) in &mut now.0 {
                *value = (*value - before.0.get(place).unwrap_or(&0.0)).max(0.0);
            }
        }
        start
    }
}
