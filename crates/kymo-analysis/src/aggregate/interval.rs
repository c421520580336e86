//! The intervals from which the graph of waits is built: waits of threads, calls that communicate,
//! and stretches of work on GPU streams.

use kymo_store::{DeviceId, NameId, Nanos, ProcessId, ThreadId, TimeRange};
use serde::{Deserialize, Serialize};

use crate::id_map::IdMap;
use crate::stacks::wait_class::WaitClass;

/// Work that follows other work on a GPU as closely as this was queued behind it.
pub const QUEUE_DELAY: Nanos = Nanos::from_micros(10);

/// A queue of work on a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct GpuStreamId {
    /// The process that owns the stream.
    pub process: ProcessId,
    /// The GPU that runs it.
    pub device: DeviceId,
    /// The stream's number within its process.
    pub number: u32,
}

/// What ties a call to the calls of other ranks.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Link {
    /// The call has begun to send the message with this id.
    Send(u64),
    /// The call has received the message with this id.
    Receive(u64),
    /// The call is a rank's collective number `sequence` on a communicator.
    Collective { communicator: u32, sequence: u64 },
}

/// A recorded call that waits or communicates. One with several links is kept once for each.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Call {
    pub thread: ThreadId,
    pub name: NameId,
    pub class: WaitClass,
    /// The size of its message, up to 4 GiB.
    pub bytes: u32,
    pub link: Option<Link>,
}

/// Kernels and copies that a stream ran back to back.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct StreamWork {
    pub stream: GpuStreamId,
    /// The thread that has launched the first of them.
    pub launcher: Option<ThreadId>,
    /// When that launch was made.
    pub launched: Nanos,
    /// Whether it is a kernel of NCCL or RCCL, which stands alone.
    pub is_collective: bool,
}

/// What happened in an [`Interval`].
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Content {
    Call(Call),
    Asleep(ThreadId, WaitClass),
    /// Samples show the thread running inside a wait.
    Spinning(ThreadId, WaitClass),
    Preempted(ThreadId),
    Work(StreamWork),
    /// The kernel of a process that ran at this time carried a collective. All ranks have one `id`.
    GpuCollective {
        process: ProcessId,
        id: u64,
        bytes: u32,
        operation: kymo_store::Operation,
    },
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Interval {
    pub start: Nanos,
    pub end: Nanos,
    pub content: Content,
}

impl Interval {
    pub fn range(&self) -> TimeRange {
        TimeRange {
            from: self.start,
            to: self.end,
        }
    }

    pub fn translated(mut self, ids: &IdMap) -> Self {
        self.start = ids.time(self.start);
        self.end = ids.time(self.end).max(self.start);
        match &mut self.content {
            Content::Call(call) => {
                call.thread = ids.thread(call.thread);
                call.name = ids.name(call.name);
            }
            Content::Asleep(thread, _)
            | Content::Spinning(thread, _)
            | Content::Preempted(thread) => *thread = ids.thread(*thread),
            Content::Work(work) => {
                work.stream.process = ids.process(work.stream.process);
                work.stream.device = ids.device(work.stream.device);
                work.launcher = work.launcher.map(|thread| ids.thread(thread));
                work.launched = ids.time(work.launched);
            }
            Content::GpuCollective { process, .. } => *process = ids.process(*process),
        }
        self
    }
}
