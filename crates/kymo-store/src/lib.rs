//! The event model and the format of a *run*, which is a stored recording. Every source writes a
//! run, and every output reads one.
//!
//! A run is a folder with a *part* for each recorder. A part has a *catalog*, which defines names,
//! processes and threads, and files of events in checksummed *chunks*. [`PartWriter`] appends to
//! one part. [`Run`] opens any number of parts, and streams their events to a [`Visitor`].
//! `docs/run-format.md` describes the bytes.

mod clock_sync;
mod error;
mod format;
mod model;
mod read;
mod streams;
mod write;

pub use clock_sync::alignment::{
    Alignment, Basis, SyncChannel, SyncChannelId, SyncPoint, SyncPointSelector,
};
pub use error::{Error, Result};
pub use format::malformed::Malformed;
pub use format::notes::{Note, PeerMessage, ValueForm, fingerprint};
pub use format::varint;
pub use kymo_input::{likeness, near_names, nearest, range_list, text};
pub use model::category::{Category, CustomCategory};
pub use model::causal::{Candidate, CausalEntry, CausalLog, Experiment, Latency, Progress};
pub use model::communicators::{Communicator, CommunicatorHandle, SplitOrder};
pub use model::coverage::{CoveragePoint, PointHits};
pub use model::definitions::*;
pub use model::gap::Gap;
pub use model::gpu::{
    Allocation, Dispatch, GpuEvent, GraphNode, MarkedRange, Origin, Packet, Transfer,
    UNRECORDED_GPU_WORK, Work,
};
pub use model::gpu_code::{CodeObject, GpuCode, Instruction, PcLosses};
pub use model::ids::*;
pub use model::names::{Declaration, Name, path_tail};
pub use model::rank_set::{RankSet, rank_list};
pub use model::stacks::{Frame, FrameKind, Location, Stack, Stacks};
pub use model::time::{Nanos, Ticks, TimeRange};
pub use model::time_set::TimeRangeSet;
pub use read::chunk_index::{ChunkContent, IndexedChunk};
pub use read::part::{IdMap, Part};
pub use read::ranks::Launch;
pub use read::run::{Purpose, Run};
pub use read::visitor::{Observer, Visitor};
pub use read::within::TimeFilter;
pub use streams::arguments::{Arguments, AttachedValues, Parameter, Signatures};
pub use streams::collectives::{
    Collective, CollectiveEvent, CollectiveStream, Operation, Series, Stage, is_collective_kernel,
};
pub use streams::gpu_stream::GpuStream;
pub use streams::observations::{
    Observation, ObservationStream, Owner, Reading, Sample, StateSpan, ThreadState,
};
pub use streams::pc_samples::{Issue, PcSample, PcStream, Wave};
pub use streams::regions::{CallEvent, RegionDuration, RegionStream};
pub use write::directory::{Destination, LaunchRank, control_file, control_files, is_run};
pub use write::gate::Gate;
pub use write::roll::FinishOrder;
pub use write::secrets::{mask_argument, mask_command, mask_variable};
pub use write::snapshot::snapshot;
pub use write::writer::{PartWriter, Stop};
