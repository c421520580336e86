//! The fields that NCCL attaches to its NVTX ranges, as the agent forwards them.

use crate::wire::wire_enum;

/// The NVTX domain of NCCL's ranges.
pub const DOMAIN: &[u8] = b"NCCL";

wire_enum! {
    /// A field of a payload. Layouts change between NCCL's versions, so fields are found by name.
    Field {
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

impl Field {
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

/// The body of [`crate::record::Message::NcclPayload`].
#[derive(Clone, Copy, Default)]
pub struct Payload {
    /// The system id of the calling thread.
    pub tid: u32,
    /// A bit for each field that has a value.
    present: u32,
    values: [u64; Field::COUNT],
}

impl Payload {
    /// A payload of thread `tid` that has no fields yet.
    pub fn new(tid: u32) -> Self {
        Self {
            tid,
            ..Self::default()
        }
    }

    /// The value of `field`, if the payload has it.
    pub fn get(&self, field: Field) -> Option<u64> {
        self.values
            .get(field as usize)
            .copied()
            .filter(|_| self.present >> field as u32 & 1 == 1)
    }

    /// Gives `field` a value.
    pub fn set(&mut self, field: Field, value: u64) {
        if let Some(slot) = self.values.get_mut(field as usize) {
            *slot = value;
            self.present |= 1 << field as u32;
        }
    }

    /// The head of the message, and the values that follow it.
    pub fn encode(&self) -> ([u8; 8], [[u8; 8]; Field::COUNT]) {
        let head = u64::from(self.present) << 32 | u64::from(self.tid);
        (head.to_le_bytes(), self.values.map(u64::to_le_bytes))
    }

    /// The inverse of [`Self::encode`]. `None` if the message is too short.
    pub fn decode(message: &[u8]) -> Option<Self> {
        let (head, values) = message.as_chunks().0.split_first()?;
        let head = u64::from_le_bytes(*head);
        let values = values.first_chunk()?.map(u64::from_le_bytes);
        Some(Self {
            tid: head as u32,
            present: (head >> 32) as u32,
            values,
        })
    }
}
