//! The messages in which the agent (Kymo's library in the profiled process) forwards a trace from
//! CUPTI, NVIDIA's profiling library. Those for counters and PC samples are in [`super::hardware`].

use bytemuck::{Pod, Zeroable};

use super::notices::SOURCE;
use crate::message::{AgentMessage, MessageId};
use crate::wire::wire_enum;

/// Identifies a function of CUDA's runtime or driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct CallId {
    /// The kind of activity record that the function's API has.
    pub kind: u32,
    /// CUPTI's number for the function within that API.
    pub callback_id: u32,
}

/// CUPTI has begun to record.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct CuptiStart {
    /// What `cuptiGetVersion` gives.
    pub version: u32,
}

impl AgentMessage for CuptiStart {
    const ID: MessageId = SOURCE.message(6);
}

/// Says that the calls of a function are recorded. The tail is its name.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct CuptiCallName {
    /// The function.
    pub call: CallId,
}

impl AgentMessage for CuptiCallName {
    const ID: MessageId = SOURCE.message(7);
}

/// The tail is a string that later records point to, such as a kernel's name.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct CuptiString {
    /// The string's address in the process.
    pub address: u64,
}

impl AgentMessage for CuptiString {
    const ID: MessageId = SOURCE.message(8);
}

/// The tail is activity records, each after its length as a `u32`. Their times are in ticks of the
/// time-stamp counter.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct CuptiRecords;

impl AgentMessage for CuptiRecords {
    const ID: MessageId = SOURCE.message(9);
}

/// As [`CuptiRecords`], for records that have wall times. The fields are one instant on both clocks.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct CuptiWallRecords {
    /// The time-stamp counter.
    pub ticks: u64,
    /// Nanoseconds since the epoch.
    pub wall_time: u64,
}

impl AgentMessage for CuptiWallRecords {
    const ID: MessageId = SOURCE.message(52);
}

/// The program has made a CUDA context.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct CuptiContext {
    /// The process's number for the context's device.
    pub ordinal: u32,
}

impl AgentMessage for CuptiContext {
    const ID: MessageId = SOURCE.message(14);
}

/// The program has named a stream. The tail is the name.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct CuptiStreamName {
    /// The id that the stream has in activity records.
    pub stream: u64,
}

impl AgentMessage for CuptiStreamName {
    const ID: MessageId = SOURCE.message(15);
}

/// The program has made a node of a CUDA graph.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct CuptiGraphNode {
    /// The id that the node has in activity records.
    pub id: u64,
    /// The node that this one is a clone of, or zero.
    pub copy_of: u64,
    /// The system's id of the calling thread.
    pub tid: u64,
}

impl AgentMessage for CuptiGraphNode {
    const ID: MessageId = SOURCE.message(16);
}

/// A call has begun. The tail is CUPTI's struct of its arguments.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct CuptiArguments {
    /// The function.
    pub call: CallId,
    /// The id that the call's activity record will have.
    pub correlation: u32,
}

impl AgentMessage for CuptiArguments {
    const ID: MessageId = SOURCE.message(17);
}

wire_enum! {
    /// What Kymo records of a process whose own profiler uses CUPTI.
    RecordingState {
        /// Everything: Kymo has CUPTI, alone or as one of several subscribers.
        Recording = 0,
        /// What the other tool records, which Kymo reads in that tool's buffers.
        ReadingAlong = 1,
        /// Nothing.
        Paused = 2,
        /// Still nothing, but Kymo is taking CUPTI back, whose ids may have started again.
        Resuming = 3,
    }
}

/// CUPTI has changed hands between Kymo and the program's own profiler.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct CuptiState {
    /// The time-stamp counter at the change.
    pub ticks: u64,
    /// The [`RecordingState`] from then on.
    pub state: u64,
    /// The system's id of the thread that has made the change.
    pub tid: u64,
}

impl AgentMessage for CuptiState {
    const ID: MessageId = SOURCE.message(51);
}
