//! The event model and the run format. Every source writes a run, and every output reads one.
//!
//! [`PartWriter`] appends to one recorder's part. [`Run`] opens any number of parts, and streams
//! their events to a [`Visitor`]. `docs/run-format.md` describes the bytes.

mod alignment;
mod arguments;
mod catalog;
mod category;
mod causal;
mod chunk;
mod collectives;
mod communicators;
mod copies;
mod coverage;
mod damage;
mod directory;
mod error;
mod file_names;
mod gap;
mod gate;
mod gpu;
mod gpu_code;
mod gpu_stream;
mod ids;
mod model;
mod names;
mod notes;
mod observations;
mod part;
mod pc_samples;
mod pieces;
mod rank_set;
mod ranks;
mod regions;
mod replay;
mod roll;
mod run;
mod secrets;
mod segments;
mod shifted;
mod snapshot;
mod stacks;
mod stand_ins;
mod tail;
mod time;
pub mod varint;
mod version;
mod visitor;
mod within;
mod writer;

pub use alignment::{Alignment, Basis, SyncChannel, SyncChannelId, SyncPoint, SyncPointSelector};
pub use arguments::{Arguments, Parameter, Signatures};
pub use category::{Category, CustomCategory};
pub use causal::{Candidate, CausalEntry, CausalLog, Experiment, Latency, Progress};
pub use collectives::{
    Collective, CollectiveEvent, CollectiveStream, Operation, Series, Stage, is_collective_kernel,
};
pub use communicators::{Communicator, CommunicatorHandle, SplitOrder};
pub use coverage::CoveragePoint;
pub use directory::{Destination, control_file, control_files, is_run};
pub use error::{Error, Result};
pub use gap::Gap;
pub use gate::Gate;
pub use gpu::{
    Allocation, Dispatch, GpuEvent, GraphNode, MarkedRange, Origin, Packet, Transfer,
    UNRECORDED_GPU_WORK, Work,
};
pub use gpu_code::{CodeObject, GpuCode, Instruction, PcLosses};
pub use gpu_stream::GpuStream;
pub use ids::*;
pub use kymo_input::{likeness, near_names, nearest, range_list, text};
pub use model::*;
pub use names::{Declaration, Name, path_tail};
pub use notes::{Note, PeerMessage, ValueForm, fingerprint};
pub use observations::{
    Observation, ObservationStream, Owner, Reading, Sample, StateSpan, ThreadState,
};
pub use part::{IdMap, Part};
pub use pc_samples::{Issue, PcSample, PcStream, Wave};
pub use pieces::{ChunkContent, IndexedChunk};
pub use rank_set::{RankSet, rank_list};
pub use ranks::Launch;
pub use regions::{CallEvent, RegionDuration, RegionStream};
pub use replay::TimeRange;
pub use roll::FinishOrder;
pub use run::{Purpose, Run};
pub use secrets::{mask_argument, mask_command, mask_variable};
pub use snapshot::snapshot;
pub use stacks::{Frame, FrameKind, Location, Stack, Stacks};
pub use time::{Nanos, Ticks};
pub use visitor::{Observer, Visitor};
pub use within::{TimeFilter, TimeRangeSet};
pub use writer::{PartWriter, Stop};
