//! What a GPU measures itself: hardware counters, and samples of the program counter (*PC samples*).
//!
//! This has the limits that hold for both vendors, and the messages in which the agent (Kymo's library
//! in the profiled process) forwards NVIDIA's measurements. AMD's are among the [`super::rocm_items`].

use bytemuck::{Pod, Zeroable};

use super::notices::SOURCE;
use crate::message::{AgentMessage, MessageId};
use crate::wire::wire_enum;

/// The most counters that can be chosen at once.
pub const MAX_COUNTERS: usize = 32;
/// The longest name of a counter.
pub const MAX_COUNTER_NAME: usize = 100;

wire_enum! {
    /// A kind of measurement that a vendor's library offers, and may refuse.
    Service {
        /// The times of calls, kernels and copies.
        Tracing = 0,
        /// Counters for each kernel.
        DispatchCounting = 1,
        /// Counters of whole devices over time.
        DeviceCounting = 2,
        /// Samples of the instructions that kernels run.
        PcSampling = 3,
    }
}

/// Says what CUPTI is asked to measure. The tail is the chosen counters, between commas.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct CuptiService {
    /// A [`Service`].
    pub service: u64,
}

impl AgentMessage for CuptiService {
    const ID: MessageId = SOURCE.message(29);
}

/// CUPTI has refused or ended that service. The tail is its status in words.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct CuptiRefusal {
    /// A `CUptiResult`.
    pub status: u64,
}

impl AgentMessage for CuptiRefusal {
    const ID: MessageId = SOURCE.message(30);
}

/// The tail is the name of a chosen counter that a device lacks.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct CuptiUnknownCounter;

impl AgentMessage for CuptiUnknownCounter {
    const ID: MessageId = SOURCE.message(31);
}

/// Announces that [`CuptiCounts`] will come for a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct CuptiCounting {
    /// The correlation id of the kernel's launch.
    pub correlation: u64,
}

impl AgentMessage for CuptiCounting {
    const ID: MessageId = SOURCE.message(32);
}

/// What was counted in one kernel. Values that are not known are NaN.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct CuptiCounts {
    /// The correlation id of the kernel's launch.
    pub correlation: u64,
    /// The time-stamp counter, read after the kernel's end.
    pub ticks: u64,
    /// The chosen counters, in their order.
    pub values: [f64; MAX_COUNTERS],
    /// How long the kernel took, if it was replayed and so has no times in the trace.
    pub duration_ns: f64,
}

impl AgentMessage for CuptiCounts {
    const ID: MessageId = SOURCE.message(33);
}

/// What a device has counted over time. For each span of time, the tail has a [`ReadingSpan`] and then
/// an `f64` for each chosen counter.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct CuptiReadings {
    /// The process's number for the device.
    pub ordinal: u64,
}

impl AgentMessage for CuptiReadings {
    const ID: MessageId = SOURCE.message(34);
}

/// The time that one reading covers, in ticks of the time-stamp counter.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct ReadingSpan {
    /// When the counting began.
    pub start: u64,
    /// When the counters were read.
    pub end: u64,
}

/// Defines a reason why a warp stalls. The tail is its name.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct CuptiStallReason {
    /// The number by which [`SampledPc`]s name it.
    pub number: u64,
}

impl AgentMessage for CuptiStallReason {
    const ID: MessageId = SOURCE.message(35);
}

/// A binary has been loaded onto a GPU. Its [`CodeBytes`] follow.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct CuptiCode {
    /// The binary's checksum, by which [`SampledPc`]s name it.
    pub id: u64,
    /// The binary's size.
    pub bytes: u64,
}

impl AgentMessage for CuptiCode {
    const ID: MessageId = SOURCE.message(36);
}

/// The tail is the next bytes of either vendor's GPU binary, which is kept to be disassembled.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct CodeBytes {
    /// The binary's id.
    pub id: u64,
}

impl AgentMessage for CodeBytes {
    const ID: MessageId = SOURCE.message(27);
}

/// The PC samples that a device has taken since the last such message. The tail is [`SampledPc`]s.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct CuptiPcSamples {
    /// The process's number for the device.
    pub ordinal: u64,
    /// The time-stamp counter when they were collected. CUPTI's samples have no times of their own.
    pub ticks: u64,
    /// How many samples the hardware has dropped.
    pub dropped: u64,
    /// How many samples fell in the driver's own code.
    pub in_driver: u64,
}

impl AgentMessage for CuptiPcSamples {
    const ID: MessageId = SOURCE.message(37);
}

/// The samples at one instruction that have one stall reason.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct SampledPc {
    /// The [`CuptiCode::id`] of the instruction's binary.
    pub code: u64,
    /// The address of the function's symbol, which has been sent as a string.
    pub function: u64,
    /// The instruction's offset in that function.
    pub offset: u64,
    /// How many samples there were.
    pub samples: u32,
    /// The [`CuptiStallReason::number`].
    pub reason: u32,
}
