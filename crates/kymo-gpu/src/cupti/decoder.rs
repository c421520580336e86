//! Decodes one process's messages from CUPTI, NVIDIA's profiling library, into events of the run.
//!
//! Most are batches of *activity records*, which the agent (Kymo's library in the profiled process)
//! forwards as CUPTI wrote them. The others define what those refer to: strings, calls and graph nodes.

use kymo_abi::gpu::cupti::kind;
use kymo_abi::gpu::cupti_messages::{
    CallId, CuptiArguments, CuptiCallName, CuptiContext, CuptiGraphNode, CuptiRecords, CuptiStart,
    CuptiState, CuptiStreamName, CuptiString, CuptiWallRecords,
};
use kymo_abi::gpu::hardware::CodeBytes;
use kymo_abi::message::{AgentMessage, MessageId};
use kymo_store::{Category, Gap, GpuEvent, GraphNode, Nanos, Origin, PartWriter, Ticks, Work};

use super::activity::{ActivityRecord, MemoryKind};
use super::calls::CallTable;
use super::devices::CudaDevices;
use super::handovers::Handovers;
use super::hardware::HardwareDecoder;
use super::strings::StringTable;
use super::work;
use crate::context::Context;
use crate::events::ProcessEvents;
use crate::payload::{self, Malformed};
use crate::sampled_code::SampledCode;
use crate::time_span::TimeSpan;

/// The kernel that CUPTI itself launches after each one that it counts.
const CUPTI_KERNEL: &str = "WaitNs";

/// The clock that a batch of records has its times on.
#[derive(Clone, Copy)]
enum RecordClock {
    /// The CPU's time-stamp counter.
    Ticks,
    /// Wall time, which becomes the run's when `offset` is added modulo 2^64.
    Wall { offset: u64 },
}

impl RecordClock {
    fn run_time(self, timestamp: u64, context: &mut impl Context) -> Nanos {
        match self {
            Self::Ticks => context.time(Ticks(timestamp)),
            Self::Wall { offset } => Nanos(timestamp.wrapping_add(offset)),
        }
    }
}

/// The state of one process's CUDA recording.
#[derive(Default)]
pub struct CuptiDecoder {
    calls: CallTable,
    strings: StringTable,
    devices: CudaDevices,
    hardware: HardwareDecoder,
    handovers: Handovers,
    has_started: bool,
    has_records: bool,
    has_managed_memory: bool,
    /// CUPTI's status, if it will not report unified memory.
    pub unified_memory_refusal: Option<u64>,
}

impl CuptiDecoder {
    /// Decodes the process's next message.
    pub fn decode(
        &mut self,
        id: MessageId,
        payload: &[u8],
        events: &mut ProcessEvents,
        context: &mut impl Context,
    ) -> Result<(), Malformed> {
        match id {
            CuptiStart::ID => self.has_started = true,
            CuptiRecords::ID => self.add_batch(payload, RecordClock::Ticks, events, context)?,
            CuptiWallRecords::ID => {
                let (CuptiWallRecords { ticks, wall_time }, batch) = payload::split(payload)?;
                let offset = context.time(Ticks(ticks)).0.wrapping_sub(wall_time);
                self.add_batch(batch, RecordClock::Wall { offset }, events, context)?;
            }
            CuptiCallName::ID => {
                let (CuptiCallName { call }, name) = payload::split(payload)?;
                self.calls.define(call, payload::text(name).into());
            }
            CuptiArguments::ID => {
                let (CuptiArguments { call, correlation }, arguments) = payload::split(payload)?;
                self.calls
                    .add_arguments(call, correlation, arguments, context.part());
            }
            CuptiString::ID => {
                let (CuptiString { address }, text) = payload::split(payload)?;
                self.strings.define(address, &payload::text(text));
            }
            CuptiStreamName::ID => {
                let (CuptiStreamName { stream }, name) = payload::split(payload)?;
                context.part().name_stream(
                    events.process,
                    stream as u32,
                    payload::text(name).into(),
                );
            }
            CuptiContext::ID => {
                let CuptiContext { ordinal } = payload::read(payload)?;
                self.devices.start_using(ordinal, context);
            }
            CuptiGraphNode::ID => add_graph_node(payload::read(payload)?, events, context),
            CuptiState::ID => self
                .handovers
                .change(payload::read(payload)?, events, context)?,
            // The recorder keeps these for the disassembler.
            CodeBytes::ID => {}
            _ => self.hardware.decode(
                id,
                payload,
                &mut self.devices,
                &self.strings,
                events,
                context,
            )?,
        }
        Ok(())
    }

    /// The key of a launch's stack, given the agent's. That is a correlation id, which must be made
    /// unique as the launch's own is, or else a larger kind of id.
    pub fn stack_key(&mut self, agents_key: u64) -> u64 {
        u32::try_from(agents_key).map_or(agents_key, |id| self.handovers.unique_correlation(id))
    }

    fn add_batch(
        &mut self,
        mut batch: &[u8],
        clock: RecordClock,
        events: &mut ProcessEvents,
        context: &mut impl Context,
    ) -> Result<(), Malformed> {
        self.has_records = true;
        while !batch.is_empty() {
            self.add_record(ActivityRecord::take(&mut batch)?, clock, events, context);
        }
        Ok(())
    }

    fn add_record(
        &mut self,
        record: ActivityRecord,
        clock: RecordClock,
        events: &mut ProcessEvents,
        context: &mut impl Context,
    ) {
        if record.kind() == kind::DEVICE {
            return self.devices.describe(record, &self.strings, context);
        }
        let may_be_counted =
            record.kind() == kind::CONCURRENT_KERNEL && self.hardware.counts_kernels();
        if may_be_counted && self.strings.get(record.name_address()) == Some(CUPTI_KERNEL) {
            return;
        }
        let counts_id = u64::from(record.correlation());
        let span = match record.timestamps() {
            Some(timestamps) => {
                let start = clock.run_time(timestamps.start, context);
                Some(TimeSpan {
                    start,
                    end: clock.run_time(timestamps.end, context).max(start),
                })
            }
            // A kernel that was replayed gets its times with its counts.
            None if may_be_counted && events.counts.expects(counts_id) => None,
            None => {
                events.unfinished_work += u64::from(!record.is_call());
                return;
            }
        };
        let Some(event) = self.event_of(record, span.unwrap_or_default(), events, context) else {
            return;
        };

        if record.is_call() {
            let arguments = self
                .calls
                .take_arguments(call_id(record), record.correlation());
            events.add_call(event, record.calling_tid(), arguments, context);
        } else if record.kind() == kind::UNIFIED_MEMORY {
            // No call has launched it, so it waits for none.
            if context.part().gate().admits(event.start) {
                events.stream.push(&event, context.part());
            }
        } else {
            if let Some((id, _)) = event.stream()
                && let Some(device) = self.devices.description(record.queue().ordinal)
            {
                events.counts.describe_device(id, device);
            }
            if may_be_counted {
                events
                    .counts
                    .add_kernel(counts_id, event, span.is_some(), context.part());
            } else {
                events.counts.add_work(event);
            }
        }
    }

    /// Makes the event for a record, unless that is of something which is not stored.
    fn event_of(
        &mut self,
        record: ActivityRecord,
        span: TimeSpan,
        events: &mut ProcessEvents,
        context: &mut impl Context,
    ) -> Option<GpuEvent> {
        let correlation = match record.kind() {
            kind::UNIFIED_MEMORY => 0,
            _ => self.handovers.unique_correlation(record.correlation()),
        };
        let mut origin = Origin::default();
        let graph_node = || record.graph_node().map(|id| GraphNode { id, range: None });
        let (name, work) = match record.kind() {
            kind::DRIVER | kind::RUNTIME => (
                self.calls.name(call_id(record), context.part())?,
                Work::Call,
            ),
            kind::UNIFIED_MEMORY => work::paging(record, &mut self.devices, context)?,
            kind::MEMORY => {
                let operation = record.memory_operation();
                self.has_managed_memory |= operation.kind == MemoryKind::Managed;
                let (name, allocation) = work::allocation(&operation, &mut self.devices, context);
                events.memory.add(
                    allocation,
                    span.start,
                    Category::CudaMemoryAllocation,
                    context.part(),
                );
                (name, Work::Allocation(allocation))
            }
            kind::CONCURRENT_KERNEL => {
                origin.node = graph_node();
                let name = self
                    .strings
                    .kernel_name(record.name_address(), events, context.part());
                (name, work::kernel(record, &mut self.devices, context))
            }
            _ => {
                origin.node = graph_node();
                work::copy(record, &mut self.devices, context)
            }
        };
        Some(GpuEvent {
            name,
            start: span.start,
            end: span.end,
            correlation,
            origin,
            work,
        })
    }

    /// Stores the gaps of a process that has ended at `time`. Returns what is left to disassemble.
    pub fn finish(self, time: Nanos, part: &mut PartWriter) -> Vec<SampledCode> {
        self.handovers.finish(time, part);
        // A CUPTI that works describes the devices at least.
        if self.has_started && !self.has_records && !self.handovers.has_handed_over() {
            let text = "A process started CUDA, and CUPTI gave no records at all. Check that it sees a \
                        GPU, that libcupti suits the driver, and that no other GPU profiler is at work";
            part.add_gap(Gap::new("cupti_silent", text));
        }
        if self.has_managed_memory
            && let Some(status) = self.unified_memory_refusal
        {
            let text = format!(
                "Unified memory's faults and migrations are not recorded: CUPTI answered with error \
                 {status}. They need a whole GPU that no other tool watches"
            );
            part.add_gap(Gap::new("unified_memory_refused", text));
        }
        self.hardware.finish()
    }
}

fn call_id(record: ActivityRecord) -> CallId {
    CallId {
        kind: record.kind(),
        callback_id: record.callback_id(),
    }
}

/// The message has no time, but it comes in order with its thread's markers.
fn add_graph_node(node: CuptiGraphNode, events: &mut ProcessEvents, context: &mut impl Context) {
    let thread = context.thread(node.tid as u32, events.ranges.latest_time);
    let range = events.ranges.innermost_at(thread, Nanos(u64::MAX));
    events
        .launches
        .add_node(node.id, node.copy_of, range.map(|range| range.path));
    events.collectives.add_node(thread, node.id);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{TestProcess, record_with};

    fn batch_of(record: Vec<u8>) -> Vec<u8> {
        [(record.len() as u32).to_le_bytes().to_vec(), record].concat()
    }

    fn kernel(start: u64, end: u64) -> Vec<u8> {
        let kind = kind::CONCURRENT_KERNEL.into();
        batch_of(record_with(
            152,
            &[(0, kind), (16, start), (24, end), (92, 5), (104, 0x70)],
        ))
    }

    /// A process that has described its device, and has made the call with correlation id 5.
    fn after_launch() -> TestProcess {
        let mut process = TestProcess::new();
        let call = CallId {
            kind: kind::RUNTIME,
            callback_id: 9,
        };
        process.send(CuptiCallName { call }, b"cudaLaunchKernel_v7000");
        process.send(CuptiString { address: 0x70 }, b"_Z4stepv");
        process.send(
            CuptiRecords,
            &batch_of(record_with(176, &[(0, kind::DEVICE.into()), (144, 1)])),
        );
        let fields = [
            (0, kind::RUNTIME.into()),
            (4, 9),
            (8, 10),
            (16, 20),
            (28, 1),
            (32, 5),
        ];
        process.send(CuptiRecords, &batch_of(record_with(40, &fields)));
        process
    }

    #[test]
    fn a_kernel_gets_its_name_and_the_thread_of_its_call() {
        let mut process = after_launch();
        process.send(CuptiRecords, &kernel(30, 40));
        let recorded = process.finish();
        let [call, kernel] = recorded.stored.gpu[..] else {
            panic!("{:?}", recorded.timeline())
        };
        assert_eq!(recorded.run.text(call.name), "cudaLaunchKernel");
        assert!(recorded.run.text(kernel.name).starts_with("step"));
        assert!(call.origin.thread.is_some() && kernel.origin.thread == call.origin.thread);
        assert_eq!(recorded.gaps(), [""; 0]);
    }

    #[test]
    fn wall_times_are_moved_to_the_clock_of_the_run() {
        let mut process = after_launch();
        process.send(
            CuptiWallRecords {
                ticks: 100,
                wall_time: 9100,
            },
            &kernel(9030, 9040),
        );
        let kernel = process.finish().stored.gpu[1];
        assert_eq!((kernel.start, kernel.end), (Nanos(30), Nanos(40)));
    }

    #[test]
    fn a_kernel_without_times_is_a_gap() {
        let mut process = after_launch();
        process.send(CuptiRecords, &kernel(30, 0));
        assert_eq!(process.finish().gaps(), ["gpu_work_unfinished 1"]);
    }

    #[test]
    fn a_cupti_that_starts_and_says_nothing_is_a_gap() {
        let mut process = TestProcess::new();
        process.send(CuptiStart { version: 26 }, b"");
        assert_eq!(process.finish().gaps(), ["cupti_silent 1"]);
    }
}
