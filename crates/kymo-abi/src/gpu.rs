//! The messages and notices about GPUs, and about the ranges that describe their work.

use crate::message::{SourceTag, notices};
use crate::wire::wire_enum;

/// The most that is copied of a launch's stack. cuBLAS alone has frames of tens of kilobytes.
pub const MAX_LAUNCH_BYTES: usize = 256 << 10;
/// The bit that marks the id of a stack which several launches have. Newer ids are higher.
pub const SHARED_STACK: u64 = 1 << 63;

/// The tag of the messages about GPUs.
pub const SOURCE: SourceTag = SourceTag::new(*b"gp");

notices! {
    /// What could not be recorded of GPUs.
    GpuNotice of SOURCE {
        /// No libcupti was found.
        CuptiMissing = 1,
        /// libcupti has a version, the number, whose records are unknown.
        CuptiVersion = 2,
        /// CUPTI refused to record, with the number as its status.
        CuptiRefused = 3,
        /// CUPTI dropped this number of records.
        CuptiDropped = 4,
        /// The last flush did not finish in time.
        FlushTimeout = 5,
        /// CUDA's driver has started without loading the agent.
        CudaUnobserved = 6,
        /// CUPTI refused to report unified memory, with the number as its status.
        NoUnifiedMemory = 7,
        /// The program uses ROCm, and no rocprofiler-sdk was found.
        RocmSdkMissing = 8,
        /// rocprofiler-sdk has a version, the number, whose records are unknown.
        RocmSdkVersion = 9,
        /// Kernels in graphs, or beside the capture of one, are not counted.
        UncountedGraphs = 10,
        /// Nor are those of a device's second context.
        UncountedContext = 11,
        /// Nor are NCCL's.
        UncountedCollectives = 12,
        /// A device's work did not end within this number of seconds, so it is no longer counted.
        CountingStalled = 13,
        /// The buffer for a device's counters has overflowed.
        ReadingsDropped = 14,
        /// This PyTorch cannot be observed.
        UnknownTorch = 15,
        /// It could not be asked about some kernel, or there are too many to ask about.
        UnjudgedKernels = 16,
        /// No thread could be started to empty a vendor's buffers, with the number as the error.
        NoFlusher = 17,
    }
}

wire_enum! {
    /// What a marker does.
    MarkerKind {
        /// A range begins inside the thread's last of this domain.
        Push = 1,
        /// That range ends.
        Pop = 2,
        /// A range begins that any thread may end.
        Start = 3,
        /// That range ends.
        End = 4,
        /// An instant.
        Mark = 5,
        /// The thread's innermost range is the operator whose backward one will have this key.
        Forward = 6,
        /// It is that backward one.
        Backward = 7,
        /// As `Pop`, and the thread's launches belong to that range until the next one begins.
        Leave = 8,
    }
}

/// The head of a marker's message.
#[derive(Clone, Copy)]
pub struct Marker {
    /// What it does.
    pub kind: MarkerKind,
    /// When.
    pub ticks: u64,
    /// The thread's system id.
    pub tid: u32,
    /// For a push or a pop, it stands for the domain; for a start or an end, for the range.
    pub key: u64,
    /// The size of a collective's message.
    pub bytes: Option<u64>,
}

impl Marker {
    /// As it is sent.
    pub fn encode(self) -> [[u8; 8]; 4] {
        let first = u64::from(self.tid) << 32 | self.kind as u64;
        [first, self.ticks, self.key, self.bytes.unwrap_or(u64::MAX)].map(u64::to_le_bytes)
    }

    /// With its domain and its text.
    pub fn decode(payload: &[u8]) -> Option<(Self, [&[u8]; 2])> {
        let [first, ticks, key, bytes] =
            payload.as_chunks().0.first_chunk()?.map(u64::from_le_bytes);
        let (kind, bytes) = (
            MarkerKind::from_wire(first as u32)?,
            (bytes != u64::MAX).then_some(bytes),
        );
        let mut texts = payload.get(32..)?.splitn(2, |byte| *byte == 0);
        Some((
            Self {
                kind,
                ticks,
                tid: (first >> 32) as u32,
                key,
                bytes,
            },
            [texts.next()?, texts.next()?],
        ))
    }
}
