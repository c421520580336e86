//! The one message in which the agent (Kymo's library in the profiled process) forwards everything
//! from rocprofiler-sdk, AMD's profiling library ("the SDK").
//!
//! The message is a batch of *items*. Each has an [`ItemHeader`], a *record* and a text. The record is
//! either one of the SDK's own, unchanged, or it starts with one of the [`ItemRecord`] structs here. A
//! text with several fields has a zero byte after each. An *agent handle* is the SDK's id of a processor.

use bytemuck::{Pod, Zeroable};

use super::notices::SOURCE;
use super::rocprofiler::DIMENSIONS;
use crate::message::{AgentMessage, MessageId, split_off};
use crate::wire::wire_enum;

/// The tail is any number of [`Item`]s.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct RocmItems;

impl AgentMessage for RocmItems {
    const ID: MessageId = SOURCE.message(26);
}

wire_enum! {
    /// What an item holds.
    ItemKind {
        /// A [`SessionStart`].
        Start = 1,
        /// The SDK's description of a CPU or a GPU. The text is the product's name.
        Agent = 2,
        /// The SDK's record of a loaded GPU binary. The text is its URI.
        CodeObject = 3,
        /// The SDK's record of a kernel in such a binary. The text is its symbol.
        Kernel = 4,
        /// An [`ApiCall`].
        Call = 5,
        /// The SDK's record of a kernel that has run.
        Dispatch = 6,
        /// The SDK's record of a copy.
        Copy = 7,
        /// The SDK's record of an allocation or a release. The text is the operation's name.
        Allocation = 8,
        /// The SDK's record of a change of scratch memory. The text is the operation's name.
        Scratch = 9,
        /// A [`CountedDispatch`].
        Counting = 10,
        /// A [`DispatchCounts`].
        Counts = 11,
        /// A [`DeviceCounts`].
        DeviceCounts = 12,
        /// The SDK's record of a PC sample that the host has caused.
        HostTrapSample = 13,
        /// The SDK's record of a PC sample that the hardware has taken.
        StochasticSample = 14,
        /// Stands for a PC sample that the SDK could not use.
        InvalidSample = 15,
        /// A [`DroppedRecords`].
        Dropped = 16,
        /// A [`ServiceRefusal`].
        Refusal = 17,
        /// An [`UnknownCounter`].
        UnknownCounter = 18,
        /// An [`InstanceValues`].
        Instances = 19,
        /// The SDK's record of a migration of unified memory. The text is the operation's name.
        Migration = 20,
        /// The SDK's record of a GPU's page fault.
        PageFault = 21,
        /// The SDK's record of a time in which a GPU's queues were stopped. The text is the operation's name.
        Eviction = 22,
        /// A [`CounterDefinition`].
        CounterDefinition = 23,
        /// A [`DeviceInputs`].
        DeviceInputs = 24,
        /// A [`ProblemReport`].
        Problem = 25,
        /// A [`WorkInFlight`].
        InFlight = 26,
        /// An [`RcclEnter`].
        RcclEnter = 27,
        /// An [`RcclLeave`].
        RcclLeave = 28,
        /// An [`RcclCreated`].
        RcclCreated = 29,
    }
}

/// What precedes an item's record and text.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct ItemHeader {
    kind: u32,
    record_bytes: u16,
    text_bytes: u16,
}

impl ItemHeader {
    /// The header for a record and a text of these lengths, each of which must be below 2^16.
    #[inline]
    pub fn new(kind: ItemKind, record_bytes: usize, text_bytes: usize) -> Self {
        Self {
            kind: kind as u32,
            record_bytes: record_bytes as u16,
            text_bytes: text_bytes as u16,
        }
    }
}

/// One entry of a batch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Item<'a> {
    /// What the record and the text are.
    pub kind: ItemKind,
    /// The fixed fields, and anything that their struct says follows them.
    pub record: &'a [u8],
    /// The name or the fields that come with the record.
    pub text: &'a [u8],
}

impl<'a> Item<'a> {
    /// Removes the first item from `batch`. Returns `None` if that is cut short or of an unknown kind.
    pub fn take(batch: &mut &'a [u8]) -> Option<Self> {
        let (header, rest) = split_off::<ItemHeader>(batch)?;
        let (record, rest) = rest.split_at_checked(header.record_bytes.into())?;
        let (text, rest) = rest.split_at_checked(header.text_bytes.into())?;
        *batch = rest;
        Some(Self {
            kind: ItemKind::from_wire(header.kind)?,
            record,
            text,
        })
    }
}

/// The start of a record that Kymo makes itself.
pub trait ItemRecord: Pod {
    /// The kind of item that has this record.
    const KIND: ItemKind;
}

/// The first item, which has one instant on both clocks. The text is the chosen counters, between commas.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct SessionStart {
    /// The time-stamp counter.
    pub ticks: u64,
    /// The SDK's clock, on which all other items have their times.
    pub sdk_time: u64,
}

impl ItemRecord for SessionStart {
    const KIND: ItemKind = ItemKind::Start;
}

wire_enum! {
    /// A library whose calls are recorded.
    #[allow(missing_docs)]
    Api {
        Hip = 0,
        Hsa = 1,
        Rccl = 2,
        RocDecode = 3,
        RocJpeg = 4,
        HipFile = 5,
        RocShmem = 6,
    }
}

/// A call that has returned. The text is the function, and then the type, name and value of any arguments.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct ApiCall {
    /// An [`Api`].
    pub api: u64,
    /// The id that the call's GPU work has too.
    pub correlation: u64,
    /// The system's id of the calling thread.
    pub tid: u64,
    /// When the call began.
    pub start: u64,
    /// When the call returned.
    pub end: u64,
}

impl ItemRecord for ApiCall {
    const KIND: ItemKind = ItemKind::Call;
}

/// Announces that [`DispatchCounts`] will come for a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct CountedDispatch {
    /// The SDK's id of the dispatch.
    pub dispatch: u64,
}

impl ItemRecord for CountedDispatch {
    const KIND: ItemKind = ItemKind::Counting;
}

/// What was counted in one kernel. An `f64` follows for each chosen counter, NaN if the GPU lacks it.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct DispatchCounts {
    /// The SDK's id of the dispatch.
    pub dispatch: u64,
}

impl ItemRecord for DispatchCounts {
    const KIND: ItemKind = ItemKind::Counts;
}

/// One reading of a whole GPU. The total so far of each of its [`DeviceInputs`] follows, as an `f64`.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct DeviceCounts {
    /// The GPU's agent handle.
    pub gpu: u64,
    /// When the counters were read.
    pub time: u64,
}

impl ItemRecord for DeviceCounts {
    const KIND: ItemKind = ItemKind::DeviceCounts;
}

/// Precedes counts whose single instances are needed. [`InstanceValue`]s follow.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct InstanceValues {
    /// The id of the dispatch, or the agent handle of the GPU, whose counts come next.
    pub owner: u64,
}

impl ItemRecord for InstanceValues {
    const KIND: ItemKind = ItemKind::Instances;
}

/// What one instance of a hardware block has counted.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct InstanceValue {
    /// The instance's index in each of the [`DIMENSIONS`].
    pub position: [u8; DIMENSIONS.len()],
    /// The counter's index among the counts.
    pub counter: u8,
    /// The count.
    pub value: f64,
}

/// A counter that the SDK derives from others. Its name follows, and the text is its expression.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct CounterDefinition {
    /// The agent handle of the GPU that it holds for.
    pub gpu: u64,
}

impl ItemRecord for CounterDefinition {
    const KIND: ItemKind = ItemKind::CounterDefinition;
}

/// The text is the names of the hardware's counters that are read on a GPU over time.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct DeviceInputs {
    /// The GPU's agent handle.
    pub gpu: u64,
    /// A bit for each of those counters that is a property of the GPU, and so does not grow.
    pub constants: u64,
}

impl ItemRecord for DeviceInputs {
    const KIND: ItemKind = ItemKind::DeviceInputs;
}

/// A chosen counter that a GPU lacks. The text is the names of those that it has.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct UnknownCounter {
    /// The counter's index among the chosen ones.
    pub index: u64,
}

impl ItemRecord for UnknownCounter {
    const KIND: ItemKind = ItemKind::UnknownCounter;
}

wire_enum! {
    /// One of the two buffers that the SDK writes to.
    Buffer {
        /// Kernels, copies and memory.
        Work = 0,
        /// PC samples.
        PcSamples = 1,
    }
}

/// The SDK has dropped records.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct DroppedRecords {
    /// The [`Buffer`] that had no room.
    pub buffer: u64,
    /// How many it has dropped since its start.
    pub total: u64,
}

impl ItemRecord for DroppedRecords {
    const KIND: ItemKind = ItemKind::Dropped;
}

/// The SDK has refused something. The text is its status in words.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct ServiceRefusal {
    /// A [`Service`](super::hardware::Service).
    pub service: u64,
    /// A `rocprofiler_status_t`.
    pub status: u64,
}

impl ItemRecord for ServiceRefusal {
    const KIND: ItemKind = ItemKind::Refusal;
}

wire_enum! {
    /// Why the agent leaves something out, where no call of the SDK has failed.
    Problem {
        /// The SDK is there, and does not load. The detail is the loader's message.
        SdkUnloadable = 0,
        /// The program's ROCm is in a Python package that has no SDK.
        PackageLacksSdk = 1,
        /// HSA has started without telling the SDK.
        UnannouncedRuntime = 2,
        /// A tool was loaded after the SDK had looked for tools. The detail is its path.
        LateTool = 3,
        /// The SDK has no file that defines counters. The detail is the folder in which it looks.
        NoCounterDefinitions = 4,
        /// The hardware cannot count a counter with those before it. The detail is its name.
        CounterDoesNotFit = 5,
        /// Devices are counted without the capability for it.
        NoPerfmon = 6,
        /// This version of the SDK aborts on the events of unified memory.
        UnsafePaging = 7,
        /// The SDK would abort, as it cannot open the device that those events come from.
        NoDriverDevice = 8,
        /// A forked child lacks the services that the driver gives only to the SDK's first process.
        ForkedChild = 9,
        /// A parent had defined more kernels than it could keep for its forked children.
        TooManyDefinitions = 10,
    }
}

/// Something is left out. The text is the problem's detail, if it has one.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct ProblemReport {
    /// A [`Problem`].
    pub problem: u64,
}

impl ItemRecord for ProblemReport {
    const KIND: ItemKind = ItemKind::Problem;
}

/// Sent when the process may be about to end.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct WorkInFlight {
    /// How many kernels and copies have been launched, and have no record yet.
    pub count: u64,
}

impl ItemRecord for WorkInFlight {
    const KIND: ItemKind = ItemKind::InFlight;
}

/// A thread enters RCCL. The start of the SDK's struct of arguments follows, and the text is the function.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct RcclEnter {
    /// The system's id of the thread.
    pub tid: u64,
    /// When the call began.
    pub time: u64,
}

impl ItemRecord for RcclEnter {
    const KIND: ItemKind = ItemKind::RcclEnter;
}

/// A thread returns from the function of RCCL that it entered last.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct RcclLeave {
    /// The system's id of the thread.
    pub tid: u64,
    /// When the call returned.
    pub time: u64,
}

impl ItemRecord for RcclLeave {
    const KIND: ItemKind = ItemKind::RcclLeave;
}

/// A call has made a communicator. The SDK's struct of arguments follows, and the text is the function.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct RcclCreated {
    /// The `ncclComm_t`, or zero if the call has not written it yet.
    pub pointer: u64,
    /// The communicator's index among those that the call has made.
    pub index: u64,
}

impl ItemRecord for RcclCreated {
    const KIND: ItemKind = ItemKind::RcclCreated;
}

#[cfg(test)]
mod tests {
    use super::*;

    const KERNEL: &[u8] = b"\x04\0\0\0\x02\0\x03\0abxyz";

    #[test]
    fn a_header_has_the_kind_and_then_both_lengths() {
        assert_eq!(
            bytemuck::bytes_of(&ItemHeader::new(ItemKind::Kernel, 2, 3)),
            &KERNEL[..8]
        );
    }

    #[test]
    fn items_are_taken_up_to_one_that_is_cut_short() {
        let bytes = [KERNEL, &KERNEL[..12]].concat();
        let mut batch = &bytes[..];
        let kernel = Item {
            kind: ItemKind::Kernel,
            record: b"ab",
            text: b"xyz",
        };
        assert_eq!(Item::take(&mut batch), Some(kernel));
        assert_eq!(Item::take(&mut batch), None);
    }
}
