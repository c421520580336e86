//! GPU work, the calls that start it, and marked ranges.
#![allow(missing_docs)]

use serde::{Deserialize, Serialize};

use crate::{Category, DeviceId, NameId, Nanos, RangeId, Stack, ThreadId, TimeRange};

/// The name of a range in which the GPU's work could not be recorded.
pub const UNRECORDED_GPU_WORK: &str = "[GPU work not recorded]";

/// One piece of GPU work, one call on the host that starts some, or one marked range.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GpuEvent {
    pub name: NameId,
    pub start: Nanos,
    pub end: Nanos,
    /// Within a process, a call and the work that it starts share this number. Zero is none.
    pub correlation: u64,
    pub origin: Origin,
    pub work: Work,
}

/// Where an event comes from, as far as that is known.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Origin {
    /// The thread that it happened on, or that launched it.
    pub thread: Option<ThreadId>,
    /// The ranges that were open there.
    pub range: Option<RangeId>,
    /// The stack of the launch. For the node of a graph, it is that of its capture.
    pub stack: Option<Stack>,
    pub node: Option<GraphNode>,
}

/// What a replay of a graph runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GraphNode {
    pub id: u64,
    /// The ranges in which it was captured.
    pub range: Option<RangeId>,
}

/// The kind of a [`GpuEvent`], with what is known of that kind.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Work {
    /// A call on the host.
    Call,
    Dispatch(Dispatch),
    Copy(Transfer),
    Allocation(Allocation),
    /// A page fault in unified memory, on a device or else on the host.
    Fault {
        device: Option<DeviceId>,
        address: u64,
    },
    Range(MarkedRange),
    /// A marked range as a stream saw it: from the first to the last work there that the range
    /// launched.
    Projection {
        device: DeviceId,
        stream: u32,
        depth: u32,
    },
}

/// One execution of a kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Dispatch {
    pub device: DeviceId,
    pub stream: u32,
    /// Counted in blocks.
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub registers: u32,
    pub static_shared_bytes: u32,
    pub dynamic_shared_bytes: u32,
    pub local_bytes_per_thread: u32,
    pub packet: Option<Packet>,
}

/// What is known of a dispatch where the runtime shows its queues, as ROCm does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Packet {
    /// The dispatch's number in its process, or zero.
    pub id: u64,
    pub queue: u32,
    pub code_object: u32,
    pub scalar_registers: u32,
    pub accumulation_registers: u32,
    /// How many threads the last block lacks, on each axis.
    pub short_by: [u32; 3],
}

impl Dispatch {
    /// The end of the name of a counter whose value is worked out from those of the whole device.
    pub const ESTIMATE: &str = " (estimate)";

    /// This dispatch with a grid that is counted in threads, and need not be whole blocks.
    pub fn with_sizes(self, threads: [u64; 3], block: [u32; 3]) -> Self {
        let blocks = |axis: usize| {
            threads[axis]
                .div_ceil(block[axis].max(1).into())
                .min(u32::MAX.into())
        };
        let short_by = std::array::from_fn(|axis| {
            (blocks(axis) * u64::from(block[axis])).saturating_sub(threads[axis]) as u32
        });
        let packet = Some(Packet {
            short_by,
            ..self.packet.unwrap_or_default()
        });
        Self {
            grid: std::array::from_fn(|axis| blocks(axis) as u32),
            block,
            packet,
            ..self
        }
    }

    /// The dispatch's hardware queue, or its stream where that is not known.
    pub fn queue(&self) -> u32 {
        self.packet.map_or(self.stream, |packet| packet.queue)
    }

    /// The grid as AMD's formats count it.
    pub fn grid_threads(&self) -> [u64; 3] {
        let short_by = self.packet.unwrap_or_default().short_by;
        std::array::from_fn(|axis| {
            (u64::from(self.grid[axis]) * u64::from(self.block[axis]))
                .saturating_sub(short_by[axis].into())
        })
    }

    pub fn shared_bytes(&self) -> u64 {
        u64::from(self.static_shared_bytes) + u64::from(self.dynamic_shared_bytes)
    }
}

/// A transfer, a fill of device memory, or a migration.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Transfer {
    /// The device whose stream does the work.
    pub device: DeviceId,
    pub stream: u32,
    /// `None` is the host.
    pub source: Option<DeviceId>,
    /// `None` is the host.
    pub destination: Option<DeviceId>,
    pub bytes: u64,
    /// Whether one end is known to be host memory that is not pinned.
    pub is_pageable: bool,
}

/// An allocation or a release of memory.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Allocation {
    /// `None` is the host.
    pub device: Option<DeviceId>,
    pub address: u64,
    pub bytes: u64,
    pub is_release: bool,
}

/// A range that the program has marked, or an instant.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct MarkedRange {
    /// Within one domain and thread, ranges nest. `None` for one that need not.
    pub domain: Option<NameId>,
    /// The time in the ranges directly inside it.
    pub inner_ns: Nanos,
    /// The size of a collective's message.
    pub bytes: Option<u64>,
}

impl Transfer {
    /// A name for the copy, for sources that have none of their own.
    pub fn name(&self) -> &'static str {
        match (self.source, self.destination) {
            (None, None) => "Memcpy HtoH",
            (None, Some(_)) => "Memcpy HtoD",
            (Some(_), None) => "Memcpy DtoH",
            (source, destination) if source == destination => "Memcpy DtoD",
            _ => "Memcpy PtoP",
        }
    }
}

impl Allocation {
    /// A name for the allocation, for sources that have none of their own.
    pub fn name(&self, category: Category) -> String {
        let memory = match self.device {
            _ if category == Category::RocmScratchMemory => "scratch ",
            Some(_) => "device ",
            None if self.is_release && self.bytes == 0 => "",
            None => "host ",
        };
        let verb = if self.is_release { "Free" } else { "Allocate" };
        format!("{verb} {memory}memory")
    }
}

impl GpuEvent {
    /// The piece of the event that lies in `window`. What is inside a marked range is taken to be
    /// spread evenly over it.
    pub(crate) fn cut_to(self, window: TimeRange) -> Self {
        let mut piece = Self {
            start: self.start.max(window.from),
            end: self.end.min(window.to),
            ..self
        };
        let (kept_ns, whole_ns) = (piece.duration().0, self.duration().0);
        if let Work::Range(range) = &mut piece.work
            && kept_ns < whole_ns
        {
            let inner_ns =
                u128::from(range.inner_ns.0) * u128::from(kept_ns) / u128::from(whole_ns);
            range.inner_ns = Nanos(inner_ns as u64);
        }
        piece
    }

    pub fn duration(&self) -> Nanos {
        Nanos(self.end.0 - self.start.0)
    }

    /// The device and the stream, for what runs on one.
    pub fn stream(&self) -> Option<(DeviceId, u32)> {
        match self.work {
            Work::Dispatch(Dispatch { device, stream, .. })
            | Work::Copy(Transfer { device, stream, .. }) => Some((device, stream)),
            _ => None,
        }
    }

    pub fn bytes(&self) -> Option<u64> {
        match self.work {
            Work::Copy(Transfer { bytes, .. }) | Work::Allocation(Allocation { bytes, .. }) => {
                Some(bytes)
            }
            Work::Range(range) => range.bytes,
            _ => None,
        }
    }
}
