//! Puts together the counts that AMD's GPUs give for each *instance* of a hardware block, such as each
//! shader engine. Counts always come as sums, and where a formula needs them, their instances come first.

use kymo_abi::gpu::hardware::MAX_COUNTERS;
use kymo_abi::gpu::rocm_items::{InstanceValue, InstanceValues};
use kymo_abi::message::items;
use rustc_hash::FxHashMap;

use crate::counts::inputs::{CountedValues, read_sums};
use crate::payload::{self, Malformed};

/// The instances whose sums have not come yet, by the id of their dispatch or the handle of their GPU.
#[derive(Default)]
pub struct PendingInstances(FxHashMap<u64, CountedValues>);

impl PendingInstances {
    /// Takes the record of an [`InstanceValues`] item.
    pub fn add(&mut self, record: &[u8]) -> Result<(), Malformed> {
        let (InstanceValues { owner }, values) = payload::split(record)?;
        let counters = self.0.entry(owner).or_default();
        counters.resize_with(MAX_COUNTERS, Default::default);
        for InstanceValue {
            position,
            counter,
            value,
        } in items(values)
        {
            let counter = counters.get_mut(usize::from(counter)).ok_or(Malformed)?;
            *counter.instances.entry(position).or_default() += value;
        }
        Ok(())
    }

    /// Returns the counts of `owner`: its instances if any have come, and else the `sums` (`f64`s).
    pub fn take(&mut self, owner: u64, sums: &[u8]) -> CountedValues {
        self.0.remove(&owner).unwrap_or_else(|| read_sums(sums))
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::bytes_of;

    use super::*;

    #[test]
    fn instances_replace_the_next_sums_of_their_owner_only() {
        let values = [0, 1].map(|index| InstanceValue {
            position: [index; 7],
            counter: 0,
            value: 2.0,
        });
        let mut pending = PendingInstances::default();
        pending
            .add(&[bytes_of(&InstanceValues { owner: 7 }), bytes_of(&values)].concat())
            .unwrap();
        let instances_of = |owner| pending.take(owner, bytes_of(&4.0f64))[0].instances.len();
        assert_eq!([8, 7, 7].map(instances_of), [1, 2, 1]);
    }
}
