//! Decodes one process's messages from rocprofiler-sdk, AMD's profiling library ("the SDK"), into events
//! of the run. Each message is a batch of *items*, which [`kymo_abi::gpu::rocm_items`] describes.

use kymo_abi::gpu::hardware::{MAX_COUNTERS, Service};
use kymo_abi::gpu::rocm_items::{
    Api, ApiCall, Buffer, CountedDispatch, CounterDefinition, DeviceCounts, DeviceInputs,
    DispatchCounts, DroppedRecords, Item, ItemKind, Problem, ProblemReport, RcclCreated, RcclEnter,
    RcclLeave, ServiceRefusal, SessionStart, UnknownCounter, WorkInFlight,
};
use kymo_store::{
    Category, Gap, GpuEvent, Origin, PartWriter, PcLosses, ProcessId, Signatures, Ticks, Work,
};
use rustc_hash::FxHashMap;

use super::code::LoadedCode;
use super::device_counters::DeviceCounters;
use super::instances::PendingInstances;
use super::machine::Machine;
use super::rccl::{RcclCall, RcclDecoder};
use super::work::{LiveAllocations, WorkDecoder};
use super::{paging, pc_samples, refusals};
use crate::context::Context;
use crate::events::ProcessEvents;
use crate::payload::{self, Malformed};
use crate::sampled_code::SampledCode;

/// The category of a device's counters in exports.
const COUNTER_CATEGORY: &str = "rocm_counter_collection";

/// The state of one process's ROCm recording.
#[derive(Default)]
pub struct RocmDecoder {
    machine: Machine,
    code: LoadedCode,
    instances: PendingInstances,
    /// The counters of whole GPUs, by the SDK's handle for each.
    device_counters: FxHashMap<u64, DeviceCounters>,
    rccl: RcclDecoder,
    signatures: Signatures,
    allocations: LiveAllocations,
    /// The PC samples that were lost since the last flush.
    pc_losses: PcLosses,
    /// How many records the SDK has dropped from each of its buffers.
    dropped_work: u64,
    dropped_samples: u64,
    /// How many launched kernels and copies had no record when the agent last said.
    in_flight: u64,
    /// How many calls have launched a kernel.
    kernel_launches: u64,
    has_dispatches: bool,
}

impl RocmDecoder {
    /// Decodes a batch. A malformed item does not keep the others from being stored.
    pub fn decode(
        &mut self,
        mut batch: &[u8],
        events: &mut ProcessEvents,
        context: &mut impl Context,
    ) -> Result<(), Malformed> {
        let mut result = Ok(());
        while !batch.is_empty() {
            let item = Item::take(&mut batch).ok_or(Malformed)?;
            result = result.and(self.add_item(item, events, context));
        }
        result
    }

    fn add_item(
        &mut self,
        item: Item,
        events: &mut ProcessEvents,
        context: &mut impl Context,
    ) -> Result<(), Malformed> {
        let Item { kind, record, text } = item;
        let text = &*payload::text(text);
        let mut work = WorkDecoder {
            machine: &mut self.machine,
            events,
            context,
        };
        match kind {
            ItemKind::Dispatch => {
                self.has_dispatches = true;
                work.add_dispatch(record, &mut self.code)?;
            }
            ItemKind::Copy => work.add_copy(record)?,
            ItemKind::Allocation => work.add_allocation(record, text, &mut self.allocations)?,
            ItemKind::Scratch => work.add_scratch(record, text)?,
            ItemKind::Migration | ItemKind::PageFault | ItemKind::Eviction => {
                let event = paging::event_of(kind, record, text, &mut self.machine, context)?;
                events.counts.add_work(event);
            }
            ItemKind::Call => self.add_call(payload::read(record)?, text, events, context)?,
            ItemKind::RcclEnter | ItemKind::RcclLeave | ItemKind::RcclCreated => {
                self.add_rccl(kind, record, text, events, context)?
            }

            ItemKind::Start => self.start(payload::read(record)?, text, events, context),
            ItemKind::Agent => self.machine.add_agent(record, text),
            ItemKind::CodeObject => self.code.add_object(record, text)?,
            ItemKind::Kernel => self.code.add_kernel(record, text)?,

            ItemKind::Counting => {
                let CountedDispatch { dispatch } = payload::read(record)?;
                events.counts.expect(dispatch, context.part());
            }
            ItemKind::Instances => self.instances.add(record)?,
            ItemKind::Counts => {
                let (DispatchCounts { dispatch }, sums) = payload::split(record)?;
                let values = self.instances.take(dispatch, sums);
                events
                    .counts
                    .add_kernel_counts(dispatch, values, None, context.part());
            }
            ItemKind::CounterDefinition => self.define_counter(record, text, context.part())?,
            ItemKind::DeviceInputs => {
                self.select_inputs(payload::read(record)?, text, events, context.part())
            }
            ItemKind::DeviceCounts => self.add_device_counts(record, events, context)?,
            ItemKind::HostTrapSample | ItemKind::StochasticSample => pc_samples::add(
                kind,
                record,
                &mut self.code,
                &mut self.machine,
                events,
                context,
            )?,

            ItemKind::InvalidSample => self.pc_losses.invalid += 1,
            ItemKind::InFlight => self.in_flight = payload::read::<WorkInFlight>(record)?.count,
            ItemKind::Dropped => self.note_dropped(payload::read(record)?)?,
            ItemKind::Refusal => {
                let ServiceRefusal { service, status } = payload::read(record)?;
                let service = Service::from_wire(service as u32).ok_or(Malformed)?;
                context
                    .part()
                    .add_gap(refusals::of_service(service, status, text));
            }
            ItemKind::Problem => {
                let ProblemReport { problem } = payload::read(record)?;
                let problem = Problem::from_wire(problem as u32).ok_or(Malformed)?;
                context.part().add_gap(refusals::of_problem(problem, text));
            }
            ItemKind::UnknownCounter => {
                let UnknownCounter { index } = payload::read(record)?;
                let name = events.counts.names.get(index as usize).ok_or(Malformed)?;
                context.part().add_gap(refusals::of_counter(name, text));
            }
        }
        Ok(())
    }

    fn start(
        &mut self,
        start: SessionStart,
        counters: &str,
        events: &mut ProcessEvents,
        context: &mut impl Context,
    ) {
        self.machine
            .set_clock(start.sdk_time, context.time(Ticks(start.ticks)));
        let counts = &mut events.counts;
        counts.names = counters
            .split_terminator(',')
            .take(MAX_COUNTERS)
            .map(Into::into)
            .collect();
        counts.has_instances = counts.formulas.first_with_instances().is_some();
    }

    fn add_call(
        &mut self,
        call: ApiCall,
        text: &str,
        events: &mut ProcessEvents,
        context: &mut impl Context,
    ) -> Result<(), Malformed> {
        let category = match Api::from_wire(call.api as u32).ok_or(Malformed)? {
            Api::Hip => Category::HipApi,
            Api::Hsa => Category::HsaApi,
            Api::Rccl => Category::Rccl,
            Api::RocDecode => Category::RocDecode,
            Api::RocJpeg => Category::RocJpeg,
            Api::HipFile => Category::HipFile,
            Api::RocShmem => Category::RocShmem,
        };
        let fields = Vec::from_iter(text.split_terminator('\0'));
        let (function, arguments) = fields.split_first().ok_or(Malformed)?;
        if category == Category::HipApi
            && function.contains("Launch")
            && function.contains("Kernel")
        {
            self.kernel_launches += 1;
        }
        let part = context.part();
        let event = GpuEvent {
            name: part.name(category, function),
            start: self.machine.time(call.start),
            end: self.machine.time(call.end.max(call.start)),
            correlation: call.correlation,
            origin: Origin::default(),
            work: Work::Call,
        };
        let arguments = self.signatures.of_texts(arguments.as_chunks().0, part);
        events.add_call(event, call.tid as u32, arguments, context);
        Ok(())
    }

    fn add_rccl(
        &mut self,
        kind: ItemKind,
        record: &[u8],
        function: &str,
        events: &mut ProcessEvents,
        context: &mut impl Context,
    ) -> Result<(), Malformed> {
        let tracker = &mut events.collectives;
        match kind {
            ItemKind::RcclCreated => {
                let (created, arguments) = payload::split::<RcclCreated>(record)?;
                self.rccl.create(
                    created,
                    RcclCall::new(function, arguments),
                    tracker,
                    context.part(),
                )
            }
            ItemKind::RcclEnter => {
                let (RcclEnter { tid, time }, arguments) = payload::split(record)?;
                let time = self.machine.time(time);
                let thread = context.thread(tid as u32, time);
                self.rccl.enter(
                    thread,
                    time,
                    RcclCall::new(function, arguments),
                    tracker,
                    context.part(),
                )
            }
            _ => {
                let RcclLeave { tid, time } = payload::read(record)?;
                let time = self.machine.time(time);
                let thread = context.thread(tid as u32, time);
                self.rccl.leave(thread, time, tracker, context.part());
                Ok(())
            }
        }
    }

    fn define_counter(
        &mut self,
        record: &[u8],
        expression: &str,
        part: &mut PartWriter,
    ) -> Result<(), Malformed> {
        let (CounterDefinition { gpu }, name) = payload::split(record)?;
        let counters = self.device_counters.entry(gpu).or_default();
        if let Err(error) = counters.define(&payload::text(name), expression) {
            part.add_gap(Gap::new(
                "gpu_counter_undefined",
                format!("A GPU counter is left out. {error}"),
            ));
        }
        Ok(())
    }

    fn select_inputs(
        &mut self,
        inputs: DeviceInputs,
        names: &str,
        events: &ProcessEvents,
        part: &mut PartWriter,
    ) {
        let counters = self.device_counters.entry(inputs.gpu).or_default();
        if let Err(error) = counters.select(&events.counts.names, names, inputs.constants) {
            part.add_gap(Gap::new(
                "gpu_counter_undefined",
                format!("A GPU's counters are left out. {error}"),
            ));
        }
    }

    fn add_device_counts(
        &mut self,
        record: &[u8],
        events: &mut ProcessEvents,
        context: &mut impl Context,
    ) -> Result<(), Malformed> {
        let (DeviceCounts { gpu, time }, sums) = payload::split(record)?;
        let device = self.machine.device(gpu, context).ok_or(Malformed)?;
        let totals = self.instances.take(gpu, sums);
        let description = self.machine.description(gpu).ok_or(Malformed)?;
        let counters = self.device_counters.get_mut(&gpu).ok_or(Malformed)?;
        let counts = &mut events.counts;
        let interval = counters.read(&counts.names, description, self.machine.time(time), totals);
        counts.levels.insert_all(interval.levels);
        counts.describe_device(device, description);
        counts.add_device_counts(
            device,
            interval.span,
            interval.values,
            COUNTER_CATEGORY,
            context.part(),
        );
        Ok(())
    }

    fn note_dropped(
        &mut self,
        DroppedRecords { buffer, total }: DroppedRecords,
    ) -> Result<(), Malformed> {
        match Buffer::from_wire(buffer as u32).ok_or(Malformed)? {
            Buffer::Work => self.dropped_work = total,
            Buffer::PcSamples => {
                self.pc_losses.dropped += total.saturating_sub(self.dropped_samples);
                self.dropped_samples = total;
            }
        }
        Ok(())
    }

    /// Stores how many PC samples were lost since the last flush.
    pub fn flush(&mut self, process: ProcessId, part: &mut PartWriter) {
        part.lose_pc_samples(process, std::mem::take(&mut self.pc_losses));
    }

    /// Stores the gaps, and returns what is left to disassemble.
    pub fn finish(mut self, process: ProcessId, part: &mut PartWriter) -> Vec<SampledCode> {
        self.flush(process, part);
        self.signatures.finish(part);
        self.rccl.finish(part);
        if let count @ 1.. = self.in_flight {
            let text = format!(
                "{count} GPU operation(s) had not finished when their program ended, and are missing. \
                 Synchronise before exiting"
            );
            part.add_gap(Gap::counted("gpu_work_unfinished", count, text));
        } else if let count @ 1.. = self.kernel_launches
            && !self.has_dispatches
        {
            let text = format!(
                "A process made {count} kernel launch(es), and rocprofiler-sdk reported no kernel. Check \
                 that the launches succeed, and that no other GPU profiler runs"
            );
            part.add_gap(Gap::counted("rocm_kernels_unreported", count, text));
        }
        for (count, what) in [
            (self.dropped_work, "GPU records"),
            (self.dropped_samples, "PC samples"),
        ] {
            if count > 0 {
                let text = format!(
                    "{count} {what} were dropped by rocprofiler-sdk. Leave the recorder a free CPU, or \
                     record less"
                );
                part.add_gap(Gap::counted("rocm_records_dropped", count, text));
            }
        }
        self.code.finish()
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::bytes_of;
    use kymo_abi::gpu::rocm_items::{ItemHeader, RocmItems};

    use super::*;
    use crate::testing::{Recorded, TestProcess, record_with};

    fn item(kind: ItemKind, record: &[u8], text: &str) -> Vec<u8> {
        [
            bytes_of(&ItemHeader::new(kind, record.len(), text.len())),
            record,
            text.as_bytes(),
        ]
        .concat()
    }

    /// Decodes `items` for a process with the GPU 5, whose SDK's clock is 1000 ahead of the run's.
    fn decode(items: &[Vec<u8>]) -> Recorded {
        let mut process = TestProcess::new();
        process.send(
            RocmItems,
            &item(
                ItemKind::Start,
                bytes_of(&SessionStart {
                    ticks: 1,
                    sdk_time: 1001,
                }),
                "",
            ),
        );
        process.send(
            RocmItems,
            &item(
                ItemKind::Agent,
                &record_with(296, &[(8, 5), (16, 2)]),
                "MI300",
            ),
        );
        process.send(RocmItems, &items.concat());
        process.finish()
    }

    fn launch() -> Vec<u8> {
        let call = ApiCall {
            api: Api::Hip as u64,
            correlation: 3,
            tid: 1,
            start: 1010,
            end: 1020,
        };
        item(ItemKind::Call, bytes_of(&call), "hipLaunchKernel")
    }

    #[test]
    fn launches_without_any_kernel_are_a_gap() {
        let recorded = decode(&[launch()]);
        assert_eq!(recorded.timeline(), ["hipLaunchKernel 10..20"]);
        assert_eq!(recorded.gaps(), ["rocm_kernels_unreported 1"]);
    }

    #[test]
    fn a_short_record_spoils_no_other_item_of_its_batch() {
        let recorded = decode(&[item(ItemKind::Dispatch, &[0; 16], ""), launch()]);
        assert_eq!(recorded.timeline(), ["hipLaunchKernel 10..20"]);
        assert_eq!(recorded.gaps(), ["gpu_records_unreadable 1"]);
    }

    #[test]
    fn a_release_frees_what_its_address_was_allocated_with() {
        let record = |time, agent, address, bytes| {
            record_with(
                88,
                &[
                    (48, time),
                    (56, time),
                    (64, agent),
                    (72, address),
                    (80, bytes),
                ],
            )
        };
        let recorded = decode(&[
            item(
                ItemKind::Allocation,
                &record(1010, 5, 0x100, 64),
                "MEMORY_ALLOCATION_ALLOCATE",
            ),
            item(
                ItemKind::Allocation,
                &record(1020, 5, 0, 999),
                "MEMORY_ALLOCATION_ALLOCATE",
            ),
            item(
                ItemKind::Allocation,
                &record(1030, 0, 0x100, 0),
                "MEMORY_ALLOCATION_FREE",
            ),
        ]);
        assert_eq!(
            Vec::from_iter(recorded.stored.readings.iter().map(|reading| reading.value)),
            [64.0, 0.0]
        );
    }

    #[test]
    fn a_migration_is_named_by_its_direction_and_its_cause() {
        let record = record_with(72, &[(16, 1010), (24, 1020), (48, 4096), (64, 5)]);
        let recorded = decode(&[item(
            ItemKind::Migration,
            &record,
            "PAGE_MIGRATE_PAGEFAULT_GPU",
        )]);
        assert_eq!(recorded.timeline(), ["Migration HtoD (fault) 10..20"]);
    }
}
