//! The arguments of a call of NCCL, NVIDIA's library for communication between GPUs.
//!
//! NCCL puts an NVTX range around each of its functions, and attaches the arguments as a *payload*.
//! The agent (Kymo's library in the profiled process) picks out the fields that Kymo needs.

use bytemuck::{Pod, Zeroable};

use super::notices::SOURCE;
use crate::message::{AgentMessage, MessageId};
use crate::wire::wire_enum;

/// The NVTX domain of NCCL's ranges.
pub const DOMAIN: &[u8] = b"NCCL";

wire_enum! {
    /// A field of a payload. Layouts change between NCCL's versions, so fields are found by name.
    PayloadField {
        /// The hash that all ranks of a communicator share. It is zero while the communicator is
        /// still being made, and absent before NCCL 2.25.
        Communicator = 0,
        /// The size of one rank's message.
        Bytes = 1,
        /// The root of a collective, or the other end of a message, as a rank of the communicator.
        Peer = 2,
        /// The caller's rank. In a split or a shrink, that is its rank in the parent.
        Rank = 3,
        /// The number of ranks. In a split or a shrink, that is the parent's.
        Size = 4,
        /// The ordinal of the rank's GPU.
        Device = 5,
        /// How many GPUs `ncclCommInitAll` makes ranks for.
        DeviceCount = 6,
        /// The key that orders the ranks of a split.
        SplitKey = 7,
    }
}

impl PayloadField {
    /// How many fields there are.
    pub const COUNT: usize = 8;

    /// The field that has this name in one of NCCL's schemas.
    pub fn named(name: &[u8]) -> Option<Self> {
        Some(match name {
            b"NCCL communicator ID" => Self::Communicator,
            // Up to 2.24, Broadcast, Send and Recv have the short name.
            b"Message size [bytes]" | b"Bytes" => Self::Bytes,
            b"Root" | b"Peer rank" => Self::Peer,
            b"Rank" => Self::Rank,
            b"No. of ranks" => Self::Size,
            b"CUDA device" => Self::Device,
            b"No. of devices" => Self::DeviceCount,
            b"Key" | b"key" => Self::SplitKey,
            _ => return None,
        })
    }

    /// The field's size in NCCL's payloads: a 64-bit number, or an `int`.
    pub fn bytes(self) -> usize {
        if matches!(self, Self::Communicator | Self::Bytes) {
            8
        } else {
            4
        }
    }
}

/// The payload that belongs to the thread's next marker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct NcclPayload {
    /// The system id of the calling thread.
    pub tid: u32,
    /// A bit for each field that has a value.
    present: u32,
    values: [u64; PayloadField::COUNT],
}

impl AgentMessage for NcclPayload {
    const ID: MessageId = SOURCE.message(50);
}

impl NcclPayload {
    /// A payload of thread `tid` that has no fields yet.
    pub fn new(tid: u32) -> Self {
        Self {
            tid,
            ..Self::default()
        }
    }

    /// The value of `field`, if the payload has it.
    pub fn get(&self, field: PayloadField) -> Option<u64> {
        self.values
            .get(field as usize)
            .copied()
            .filter(|_| self.present >> field as u32 & 1 == 1)
    }

    /// Gives `field` a value.
    pub fn set(&mut self, field: PayloadField, value: u64) {
        if let Some(slot) = self.values.get_mut(field as usize) {
            *slot = value;
            self.present |= 1 << field as u32;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_that_is_zero_differs_from_one_that_is_absent() {
        let mut payload = NcclPayload::new(7);
        payload.set(PayloadField::Peer, 0);
        assert_eq!(payload.get(PayloadField::Peer), Some(0));
        assert_eq!(payload.get(PayloadField::Rank), None);
        assert_eq!(payload.encode()[..8], [7, 0, 0, 0, 0b100, 0, 0, 0]);
    }
}
