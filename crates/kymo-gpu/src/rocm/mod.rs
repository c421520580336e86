//! Decodes what the agent forwards from rocprofiler-sdk.

mod code;
mod counters;
mod device_counters;
mod paging;
mod pc_samples;
mod rccl;
mod record;
mod refusals;
mod work;

use code::Code;
use counters::Counters;
use device_counters::DeviceCounters;
use kymo_abi::rocprofiler::{Api, Item, MAX_COUNTERS, Service, Trouble};
use kymo_store::*;
use rccl::Rccl;
use record::Record;
use rustc_hash::FxHashMap;

use crate::collectives::Collectives;
use crate::events::Events;
use crate::{Context, SampledCode};

const COUNTERS: &str = "rocm_counter_collection";

/// The state of one process's ROCm recording.
pub struct Rocm {
    process: ProcessId,
    /// What turns the SDK's times into the run's.
    offset: u64,
    /// The GPUs, by the SDK's agent handle. Each gets its id when it is first used.
    gpus: FxHashMap<u64, (Device, Option<DeviceId>)>,
    pub code: Code,
    counters: Counters,
    /// Each GPU's device counters, by the SDK's agent handle.
    device_counters: FxHashMap<u64, DeviceCounters>,
    rccl: Rccl,
    signatures: Signatures,
    /// By address, as a release says no more than that.
    allocations: FxHashMap<u64, Allocation>,
    /// Those that have not been written yet.
    losses: PcLosses,
    /// By the buffers for work, and for samples.
    dropped: [u64; 2],
    /// How many launched kernels and copies had no record when the agent last said.
    in_flight: u64,
    /// How many calls have launched a kernel.
    kernel_launches: u64,
    has_dispatches: bool,
}

impl Rocm {
    pub fn new(process: ProcessId) -> Self {
        Self {
            process,
            offset: 0,
            gpus: FxHashMap::default(),
            code: Code::default(),
            counters: Counters::default(),
            device_counters: FxHashMap::default(),
            rccl: Rccl::default(),
            signatures: Signatures::default(),
            allocations: FxHashMap::default(),
            losses: PcLosses::default(),
            dropped: [0; 2],
            in_flight: 0,
            kernel_launches: 0,
            has_dispatches: false,
        }
    }

    /// `None` if some of it makes no sense.
    pub fn decode(
        &mut self,
        mut items: &[u8],
        events: &mut Events,
        context: &mut impl Context,
    ) -> Option<()> {
        let mut is_whole = true;
        while !items.is_empty() {
            let (item, record, text) = Item::take(&mut items)?;
            is_whole &= self
                .item(
                    item,
                    Record(record),
                    &String::from_utf8_lossy(text),
                    events,
                    context,
                )
                .is_some();
        }
        is_whole.then_some(())
    }

    fn item(
        &mut self,
        item: Item,
        record: Record,
        text: &str,
        events: &mut Events,
        context: &mut impl Context,
    ) -> Option<()> {
        match item {
            Item::Start => {
                self.offset = context.time(record.long(0)?).wrapping_sub(record.long(8)?);
                events.counts.names = text
                    .split_terminator(',')
                    .take(MAX_COUNTERS)
                    .map(Into::into)
                    .collect();
                events.counts.has_instances =
                    events.counts.formulas.first_with_instances().is_some();
            }
            Item::Agent => self
                .gpus
                .extend(record.long(8).zip(record.gpu(text).map(|it| (it, None)))),
            Item::CodeObject => self.code.load(record, text)?,
            Item::Kernel => self.code.define_kernel(record, text)?,
            Item::Call => self.call(record, text, events, context)?,
            Item::Dispatch => {
                self.has_dispatches = true;
                self.dispatch(record, events, context)?
            }
            Item::RcclEnter | Item::RcclLeave | Item::RcclCreated => {
                self.rccl_item(item, record, text, &mut events.collectives, context)?
            }
            Item::InFlight => self.in_flight = record.long(0)?,
            Item::Copy => self.copy(record, events, context)?,
            Item::Allocation => self.allocation(record, text, events, context)?,
            Item::Scratch => self.scratch(record, text, events, context)?,
            Item::Migration | Item::PageFault | Item::Eviction => {
                self.paging(item, record, text, events, context)?
            }
            Item::Counting => events.counts.expect(record.long(0)?, context.part()),
            Item::Instances => self.counters.add_instances(record)?,
            Item::Counts => {
                let id = record.long(0)?;
                events.counts.take(
                    id,
                    self.counters.take(id, record.reals(8)),
                    None,
                    context.part(),
                )
            }
            Item::CounterDefinition => {
                let name = String::from_utf8_lossy(record.0.get(8..)?);
                let counters = self.device_counters.entry(record.long(0)?).or_default();
                if let Err(fault) = counters.define(&name, text) {
                    context
                        .part()
                        .gap(format!("A GPU counter is left out. {fault}"));
                }
            }
            Item::DeviceInputs => {
                let [agent, constants] = record.longs(0)?;
                let counters = self.device_counters.entry(agent).or_default();
                if let Err(fault) = counters.select(&events.counts.names, text, constants) {
                    context
                        .part()
                        .gap(format!("A GPU's counters are left out. {fault}"));
                }
            }
            Item::DeviceCounts => self.device_counts(record, events, context)?,
            Item::HostTrapSample | Item::StochasticSample => {
                self.pc_sample(item, record, &mut events.samples, context)?
            }
            Item::InvalidSample => self.losses.invalid += 1,
            Item::Dropped => {
                let [is_for_samples, so_far] = record.longs(0)?;
                let before =
                    std::mem::replace(self.dropped.get_mut(is_for_samples as usize)?, so_far);
                self.losses.dropped += is_for_samples * so_far.saturating_sub(before);
            }
            Item::Refusal => context.part().gap(refusals::of_service(
                Service::from_wire(record.word(0)?)?,
                record.long(8)?,
                text,
            )),
            Item::Trouble => context.part().gap(refusals::of_trouble(
                Trouble::from_wire(record.word(0)?)?,
                text,
            )),
            Item::UnknownCounter => context.part().gap(refusals::of_counter(
                events.counts.names.get(record.long(0)? as usize)?,
                text,
            )),
        }
        Some(())
    }

    fn rccl_item(
        &mut self,
        item: Item,
        record: Record,
        function: &str,
        collectives: &mut Collectives,
        context: &mut impl Context,
    ) -> Option<()> {
        // The arguments follow the item's two words and the payload's size.
        let arguments = Record(record.0.get(24..).unwrap_or_default());
        if item == Item::RcclCreated {
            let [pointer, index] = record.longs(0)?;
            let part = context.part();
            return self.rccl.create(
                pointer,
                index as u32,
                function,
                arguments,
                collectives,
                part,
            );
        }
        let [tid, time] = record.longs(0)?;
        let time = self.time(time);
        let (thread, part) = (context.thread(tid as u32, time), context.part());
        if item == Item::RcclEnter {
            return self
                .rccl
                .enter(thread, time, function, arguments, collectives, part);
        }
        self.rccl.leave(thread, time, collectives, part);
        Some(())
    }

    fn device_counts(
        &mut self,
        record: Record,
        events: &mut Events,
        context: &mut impl Context,
    ) -> Option<()> {
        let [agent, time] = record.longs(0)?;
        let (device, end) = (self.device(agent, context)?, self.time(time));
        let totals = self.counters.take(agent, record.reals(16));
        let (properties, _) = self.gpus.get(&agent)?;
        let counters = self.device_counters.get_mut(&agent)?;
        let interval = counters.read(&events.counts.names, properties, end, totals);
        events.counts.levels |= interval.levels;
        events.counts.describe(device, Some(properties));
        let times = [interval.start, end];
        events
            .counts
            .add_span(device, times, interval.values, COUNTERS, context.part());
        Some(())
    }

    fn time(&self, own: u64) -> u64 {
        own.wrapping_add(self.offset)
    }

    /// `None` for the host.
    fn device(&mut self, agent: u64, context: &mut impl Context) -> Option<DeviceId> {
        let (device, id) = self.gpus.get_mut(&agent)?;
        Some(*id.get_or_insert_with(|| {
            let id = context.part().device(device.clone());
            context.uses(id, device);
            id
        }))
    }

    /// Has a code object stored, once it is of use.
    fn use_code(&mut self, id: u64, context: &mut impl Context) -> Option<()> {
        let (agent, object) = self.code.first_use(id)?;
        let device = self.device(agent, context)?;
        context
            .part()
            .code_object(self.process, id, CodeObject { device, ..object });
        Some(())
    }

    fn call(
        &mut self,
        record: Record,
        text: &str,
        events: &mut Events,
        context: &mut impl Context,
    ) -> Option<()> {
        let ([api, correlation, tid, start, end], part) = (record.longs(0)?, context.part());
        let category = match Api::from_wire(api as u32)? {
            Api::Hip => Category::HipApi,
            Api::Hsa => Category::HsaApi,
            Api::Rccl => Category::Rccl,
            Api::RocDecode => Category::RocDecode,
            Api::RocJpeg => Category::RocJpeg,
            Api::HipFile => Category::HipFile,
            Api::RocShmem => Category::RocShmem,
        };
        let fields = Vec::from_iter(text.split_terminator('\0'));
        let (name, arguments) = fields.split_first()?;
        let launches_kernel = name.contains("Launch") && name.contains("Kernel");
        self.kernel_launches += u64::from(category == Category::HipApi && launches_kernel);
        let (name, arguments) = (
            part.name(category, name),
            self.signatures.of_texts(arguments.as_chunks().0, part),
        );
        let [start, end] = [start, end.max(start)].map(|it| self.time(it));
        let event = GpuEvent {
            name,
            start: Nanos(start),
            end: Nanos(end),
            correlation,
            origin: Origin::default(),
            work: Work::Call,
        };
        events.call(event, tid as u32, arguments, context);
        Some(())
    }

    pub fn flush(&mut self, part: &mut PartWriter) {
        part.lose_pc_samples(self.process, std::mem::take(&mut self.losses));
    }

    pub fn finish(mut self, part: &mut PartWriter) -> Vec<SampledCode> {
        self.flush(part);
        self.signatures.finish(part);
        self.rccl.finish(part);
        if self.in_flight > 0 {
            part.gap(format!(
                "{} GPU operation(s) had not finished when their program ended, and are missing. Synchronise before exiting",
                self.in_flight
            ));
        } else if self.kernel_launches > 0 && !self.has_dispatches {
            part.gap(format!(
                "A process made {} kernel launch(es), and rocprofiler-sdk reported no kernel. Check that the launches succeed, and that no other GPU profiler runs",
                self.kernel_launches
            ));
        }
        for (count, what) in self
            .dropped
            .into_iter()
            .zip(["GPU records", "PC samples"])
            .filter(|it| it.0 > 0)
        {
            part.gap(format!("{count} {what} were dropped by rocprofiler-sdk. Leave the recorder a free CPU, or record less"));
        }
        self.code.finish()
    }
}
