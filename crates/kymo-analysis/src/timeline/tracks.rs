//! Chooses and names the track (the row of a timeline) for a thread's states and for GPU events.
//!
//! Traced function calls are drawn on their thread's own track, and do not come here.

use kymo_store::{Category, DeviceId, GpuEvent, NameId, Owner, ProcessId, Run, ThreadId, Work};
use serde::{Deserialize, Serialize};

/// The category that exports give to the states of threads.
pub const STATE_CATEGORY: &str = "thread_state";
/// The category that exports give to a marked range as a GPU stream saw it: from the first to the
/// last work that was launched inside the range.
pub const PROJECTION_CATEGORY: &str = "gpu_projection";

/// A track of slices, which are bars with a start and an end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum SliceTrack {
    /// When a thread ran, was pre-empted or was blocked.
    States(ThreadId),
    /// A thread's calls into CUDA or HIP.
    Calls(ThreadId),
    /// The ranges that a thread has marked, as with NVTX. Those of one domain nest, and those
    /// without a domain need not.
    Ranges(ThreadId, Option<NameId>),
    /// One kind of work on one GPU stream.
    Stream {
        /// The process that owns the stream.
        process: ProcessId,
        /// The GPU that runs the stream.
        device: DeviceId,
        /// The stream's id within its process.
        stream: u32,
        /// Which of the stream's work is shown.
        row: StreamRow,
    },
    /// A process's allocations, or its faults and migrations of unified memory, by category.
    Memory(ProcessId, Category),
}

/// The kinds of track that a GPU stream has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum StreamRow {
    /// The kernels that ran.
    Kernels,
    /// Copies and fills of memory.
    Copies,
    /// The marked ranges at this depth, as the stream saw them.
    Ranges(u32),
}

impl SliceTrack {
    /// The track of an `event` of `process`.
    pub fn of(process: ProcessId, event: &GpuEvent, run: &Run) -> Self {
        let category = run.names[event.name.index()].category;
        let on_stream = |device, stream, row| Self::Stream {
            process,
            device,
            stream,
            row,
        };
        match (event.work, event.origin.thread) {
            (Work::Call, Some(thread)) => Self::Calls(thread),
            (Work::Range(range), Some(thread)) => Self::Ranges(thread, range.domain),
            (Work::Dispatch(kernel), _) => {
                on_stream(kernel.device, kernel.stream, StreamRow::Kernels)
            }
            (Work::Copy(copy), _) if !Category::PAGING.contains(&category) => {
                on_stream(copy.device, copy.stream, StreamRow::Copies)
            }
            (
                Work::Projection {
                    device,
                    stream,
                    depth,
                },
                _,
            ) => on_stream(device, stream, StreamRow::Ranges(depth)),
            _ => Self::Memory(process, category),
        }
    }

    /// The thread or process under which the track is shown.
    pub fn owner(self) -> Owner {
        match self {
            Self::States(thread) | Self::Calls(thread) | Self::Ranges(thread, _) => {
                Owner::Thread(thread)
            }
            Self::Stream { process, .. } | Self::Memory(process, _) => Owner::Process(process),
        }
    }

    /// The title of the track.
    pub fn name(self, run: &Run) -> String {
        match self {
            Self::States(_) => "State".into(),
            Self::Calls(_) => "GPU calls".into(),
            Self::Ranges(_, None) => "Ranges across threads".into(),
            Self::Ranges(_, Some(domain)) => {
                format!("Ranges {}", run.text(domain)).trim_end().into()
            }
            Self::Memory(_, category) if Category::PAGING.contains(&category) => {
                "Unified memory".into()
            }
            Self::Memory(..) => "GPU allocations".into(),
            Self::Stream {
                process,
                device,
                stream,
                row,
            } => {
                let product = &run.devices[device.index()].name;
                let given_name = match run.stream_names.get(&(process, stream)) {
                    Some(name) => format!(" ({name})"),
                    None => String::new(),
                };
                let content = match row {
                    StreamRow::Kernels => "kernels".into(),
                    StreamRow::Copies => "copies".into(),
                    StreamRow::Ranges(depth) => format!("ranges {depth}"),
                };
                format!("GPU {device} ({product}) stream {stream}{given_name} {content}")
            }
        }
    }
}
