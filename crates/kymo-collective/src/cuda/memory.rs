//! What lies where in a rank's one allocation.

use super::driver::Address;
use super::layout::{LANE_BYTES, MAX_LANES};
use crate::{GUARD_BYTES, Room};

const PAGE: u64 = 4096;
/// What each rank sends in the self-test. That is enough for a copy engine.
pub const STAMP_BYTES: u64 = 256;

#[derive(Clone, Copy)]
pub struct Memory {
    pub output: Address,
    pub input: Address,
    /// The wrong elements of a check, by the rank that they came from, and then the stray bytes.
    pub counts: Address,
    /// Where each rank's lanes are.
    pub directory: Address,
    pub lanes: Address,
}

fn sizes(room: Room) -> [u128; 5] {
    let output = u128::from(room.output_bytes.max(STAMP_BYTES * u64::from(room.ranks)));
    let lanes = MAX_LANES * LANE_BYTES;
    [
        output + u128::from(GUARD_BYTES),
        room.input_bytes.into(),
        1,
        1,
        lanes.into(),
    ]
    .map(|it| it.next_multiple_of(PAGE.into()))
}

impl Memory {
    pub fn bytes(room: Room) -> u128 {
        sizes(room).iter().sum()
    }

    pub fn at(mut start: Address, room: Room) -> Self {
        let [output, input, counts, directory, lanes] = sizes(room).map(|size| {
            start += size as u64;
            start - size as u64
        });
        Self {
            output,
            input,
            counts,
            directory,
            lanes,
        }
    }
}
