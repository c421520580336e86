//! Divides the one allocation that each rank has on its GPU into buffers and bookkeeping.

use crate::cuda::driver::DeviceAddress;
use crate::cuda::layout::{LANE_BYTES, MAX_LANES};
use crate::group::{GUARD_BYTES, GroupSize};

/// Every area starts at a page.
const PAGE_BYTES: u64 = 4096;
/// What each rank sends in the self-test. That is long enough to be given to a copy engine.
pub const STAMP_BYTES: u64 = 256;

/// The addresses of the areas in a rank's allocation, in the order in which they lie.
#[derive(Clone, Copy)]
pub struct RankMemory {
    /// The output buffer, which is also the start of the allocation.
    pub output: DeviceAddress,
    pub input: DeviceAddress,
    /// A page with the counters of wrong elements in a check.
    pub wrong_counts: DeviceAddress,
    /// A page with the address of each rank's lanes.
    pub lane_directory: DeviceAddress,
    /// The signals and scratch buffers of the rank's thread blocks.
    pub lanes: DeviceAddress,
}

// Sizes come from the user, and have 128 bits until they are known to fit in memory.
fn output_capacity(size: GroupSize) -> u128 {
    let data_bytes = size.output_bytes.max(STAMP_BYTES * u64::from(size.ranks));
    (u128::from(data_bytes) + u128::from(GUARD_BYTES)).next_multiple_of(PAGE_BYTES.into())
}

fn input_capacity(size: GroupSize) -> u128 {
    u128::from(size.input_bytes).next_multiple_of(PAGE_BYTES.into())
}

impl RankMemory {
    /// The size of a rank's allocation.
    pub fn bytes(size: GroupSize) -> u128 {
        output_capacity(size)
            + input_capacity(size)
            + u128::from(2 * PAGE_BYTES + MAX_LANES * LANE_BYTES)
    }

    /// Lays out an allocation that begins at `start`.
    pub fn at(start: DeviceAddress, size: GroupSize) -> Self {
        let input = start + output_capacity(size) as u64;
        let wrong_counts = input + input_capacity(size) as u64;
        Self {
            output: start,
            input,
            wrong_counts,
            lane_directory: wrong_counts + PAGE_BYTES,
            lanes: wrong_counts + 2 * PAGE_BYTES,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn areas_start_at_pages_and_the_output_has_its_guard() {
        let size = GroupSize {
            ranks: 2,
            input_bytes: 100,
            output_bytes: 4096,
        };
        let memory = RankMemory::at(0x10000, size);
        assert_eq!(
            (memory.input, memory.wrong_counts, memory.lanes),
            (0x12000, 0x13000, 0x15000)
        );
        assert_eq!(RankMemory::bytes(size), 0x5000 + 128 * 36 * 1024);
    }
}
