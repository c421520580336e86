//! The operations of GPU communication libraries, such as NCCL and RCCL, and their encoding.
//!
//! Ranks never exchange anything for Kymo's sake. Each numbers its own calls on a communicator, and
//! as all ranks must make those calls in one order, the communicator's id and that number identify
//! a collective in every part of a run.
//!
//! A *part* is all that one recorder stores of a recording, in a folder of its own.

use serde::{Deserialize, Serialize};

use super::buffer::ChunkBuffer;
use crate::format::chunk::Kind;
use crate::{CommunicatorHandle, DeviceId, IdMap, Nanos, PartWriter, ProcessId, ThreadId, varint};

/// What a call asks for. The numbers are part of the run format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Operation {
    AllReduce = 0,
    AllGather = 1,
    ReduceScatter = 2,
    AllToAll = 3,
    /// An all-to-all whose sizes differ from rank to rank.
    AllToAllV = 4,
    Broadcast = 5,
    Reduce = 6,
    Gather = 7,
    Scatter = 8,
    Send = 9,
    Receive = 10,
}

impl Operation {
    const ALL: [Self; 11] = [
        Self::AllReduce,
        Self::AllGather,
        Self::ReduceScatter,
        Self::AllToAll,
        Self::AllToAllV,
        Self::Broadcast,
        Self::Reduce,
        Self::Gather,
        Self::Scatter,
        Self::Send,
        Self::Receive,
    ];

    /// The operation's name in reports: that of its function, without the library's prefix.
    pub fn name(self) -> &'static str {
        match self {
            Self::AllReduce => "AllReduce",
            Self::AllGather => "AllGather",
            Self::ReduceScatter => "ReduceScatter",
            Self::AllToAll => "AllToAll",
            Self::AllToAllV => "AllToAllv",
            Self::Broadcast => "Broadcast",
            Self::Reduce => "Reduce",
            Self::Gather => "Gather",
            Self::Scatter => "Scatter",
            Self::Send => "Send",
            Self::Receive => "Recv",
        }
    }

    /// The operation of a function such as `ncclAllReduce`. NCCL and RCCL differ in capitals.
    pub fn of_function(function: &str) -> Option<Self> {
        let name = function.strip_prefix("nccl")?;
        Self::ALL
            .into_iter()
            .find(|operation| operation.name().eq_ignore_ascii_case(name))
    }
}

/// Whether a kernel with this demangled name is one of NCCL's or RCCL's, which include MSCCL's.
pub fn is_collective_kernel(name: &str) -> bool {
    ["nccl", "rccl", "msccl"]
        .iter()
        .any(|prefix| name.trim_start_matches("void ").starts_with(prefix))
}

/// Calls that are numbered together on one rank of a communicator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Series {
    /// All the calls that every rank makes.
    Collectives,
    /// The sends to this rank of the communicator.
    SendsTo(u32),
    /// The receives from this rank. They pair up, in order, with that rank's sends.
    ReceivesFrom(u32),
}

/// One rank's side of a collective, or one end of a message.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Collective {
    /// The communicator, and which of its ranks calls.
    pub communicator: CommunicatorHandle,
    /// What is called.
    pub operation: Operation,
    /// The call's place in its [`Series`], from 1. Zero if that is not known.
    pub sequence: u64,
    /// The size of one rank's message.
    pub bytes: u64,
    /// The root, or the other end of a message, as a rank of the communicator.
    pub peer: Option<u32>,
}

impl Collective {
    /// The series in which the call is numbered.
    pub fn series(&self) -> Series {
        match (self.operation, self.peer) {
            (Operation::Send, Some(peer)) => Series::SendsTo(peer),
            (Operation::Receive, Some(peer)) => Series::ReceivesFrom(peer),
            _ => Series::Collectives,
        }
    }
}

/// A step in the life of a collective on one rank.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CollectiveEvent {
    /// Which collective it is.
    pub collective: Collective,
    /// Which step it is.
    pub stage: Stage,
    /// When the call began, or the kernel started.
    pub start: Nanos,
    /// When the kernel ended. For a call, it equals `start`.
    pub end: Nanos,
}

/// The steps are stored apart, so that a collective that hangs has been called and has not run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    /// The program has entered the library's function.
    Called {
        /// The calling thread.
        thread: ThreadId,
    },
    /// A kernel that carried it has ended. The calls of a group share their kernels.
    Ran {
        /// Where the kernel ran.
        device: DeviceId,
        /// The kernel's [`crate::GpuEvent::correlation`].
        correlation: u64,
        /// For a call that was captured in a graph: which recorded replay this is, from 1. Else
        /// zero.
        replay: u64,
    },
}

/// Buffers the collectives of one process.
pub struct CollectiveStream {
    chunk: ChunkBuffer,
    last: Last,
}

/// The values that the next event of a chunk is stored as a change from.
#[derive(Default)]
pub(crate) struct Last {
    start: u64,
    communicator: CommunicatorHandle,
}

impl CollectiveStream {
    /// An empty stream whose events belong to `process`.
    pub fn new(process: ProcessId) -> Self {
        Self {
            chunk: ChunkBuffer::new(Kind::Collectives, process.0),
            last: Last::default(),
        }
    }

    /// Appends `event`, and writes the chunk if that fills it.
    pub fn push(&mut self, event: &CollectiveEvent, part: &mut PartWriter) {
        let CollectiveEvent {
            collective,
            stage,
            start,
            end,
        } = *event;
        let has_run = matches!(stage, Stage::Ran { .. });
        self.chunk.put([
            (collective.operation as u64) << 1 | u64::from(has_run),
            varint::change(self.last.start, start.0),
            varint::change(self.last.communicator, collective.communicator),
            collective.sequence,
            collective.bytes,
            varint::optional(collective.peer),
        ]);
        match stage {
            Stage::Called { thread } => self.chunk.put([thread.into()]),
            Stage::Ran {
                device,
                correlation,
                replay,
            } => {
                let duration = end.saturating_sub(start);
                self.chunk
                    .put([duration.0, device.into(), correlation, replay]);
            }
        }
        self.last = Last {
            start: start.0,
            communicator: collective.communicator,
        };
        self.chunk.cover(start, end);
        if self.chunk.is_full(part) {
            self.flush(part);
        }
    }

    /// Writes what is buffered.
    pub fn flush(&mut self, part: &mut PartWriter) {
        self.chunk.flush(part);
        self.last = Last::default();
    }
}

/// Decodes one event, and turns the part's ids into the run's. `None` for bytes that make no sense.
pub(crate) fn decode(bytes: &mut &[u8], last: &mut Last, ids: &IdMap) -> Option<CollectiveEvent> {
    let tag = varint::take(bytes)?;
    last.start = varint::take_changed(bytes, last.start)?;
    last.communicator = varint::take_changed(bytes, last.communicator)?;
    let collective = Collective {
        communicator: last.communicator,
        operation: *Operation::ALL.get((tag >> 1) as usize)?,
        sequence: varint::take(bytes)?,
        bytes: varint::take(bytes)?,
        peer: varint::take_optional(bytes)?,
    };
    let (stage, end) = if tag & 1 == 0 {
        let thread = *ids.threads.get(varint::take(bytes)? as usize)?;
        (Stage::Called { thread }, last.start)
    } else {
        let end = last.start.checked_add(varint::take(bytes)?)?;
        let device = *ids.devices.get(varint::take(bytes)? as usize)?;
        let stage = Stage::Ran {
            device,
            correlation: varint::take(bytes)?,
            replay: varint::take(bytes)?,
        };
        (stage, end)
    };
    Some(CollectiveEvent {
        collective,
        stage,
        start: Nanos(last.start),
        end: Nanos(end),
    })
}
