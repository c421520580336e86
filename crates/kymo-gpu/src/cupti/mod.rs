//! Decodes what the agent forwards from CUPTI.

mod calls;
mod handovers;
mod hardware;
mod record;

use calls::Calls;
use handovers::Handovers;
use hardware::Hardware;
use kymo_abi::cupti::{self, kind};
use kymo_abi::record::Message;
use kymo_abi::rocprofiler::Service;
use kymo_store::*;
use record::{Direction, MANAGED, Paging, Record};
use rustc_hash::FxHashMap;

use crate::events::Events;
use crate::{Context, SampledCode};

/// CUPTI launches it after each kernel that it counts.
const OWN_KERNEL: &str = "WaitNs";

/// The state of one process's CUDA recording.
#[derive(Default)]
pub struct Cupti {
    calls: Calls,
    hardware: Hardware,
    handovers: Handovers,
    has_started: bool,
    has_records: bool,
    /// By address in the process. Each becomes a name when first used.
    strings: FxHashMap<u64, (String, Option<NameId>)>,
    /// By the process's ordinal: those that it can see, and those that it uses.
    described: FxHashMap<u32, Device>,
    devices: FxHashMap<u32, Option<DeviceId>>,
    has_managed_memory: bool,
    pub keeps_symbols: bool,
    /// CUPTI's status, if it will not report unified memory.
    pub unified_memory_refusal: Option<u64>,
}

impl Cupti {
    /// `None` if it makes no sense.
    pub fn decode(
        &mut self,
        message: Message,
        payload: &[u8],
        events: &mut Events,
        context: &mut impl Context,
    ) -> Option<()> {
        let word = |index: usize| Some(u32::from_le_bytes(*payload.as_chunks().0.get(index)?));
        let long = |index: usize| Some(u64::from_le_bytes(*payload.as_chunks().0.get(index)?));
        let text = || Some(String::from_utf8_lossy(payload.get(8..)?).into_owned());
        match message {
            Message::CuptiCallName => self.calls.define((word(0)?, word(1)?), text()?),
            Message::CuptiArguments => {
                _ = self.calls.add_arguments(
                    (word(0)?, word(1)?),
                    word(2)?,
                    &payload[12..],
                    context.part(),
                )
            }
            Message::CuptiString => {
                let (known, text) = (self.strings.entry(long(0)?).or_default(), text()?);
                if known.0 != text {
                    *known = (text, None);
                }
            }
            Message::CuptiStreamName => {
                context
                    .part()
                    .name_stream(events.process, word(0)?, text()?)
            }
            Message::CuptiContext => self.start_using(word(0)?, context),
            Message::CuptiGraphNode => {
                let thread = context.thread(long(2)? as u32, events.markers.last_time);
                let range = events.markers.open_at(thread, u64::MAX).map(|it| it.path);
                events.launches.add_node(long(0)?, long(1)?, range);
                events.collectives.add_node(thread, long(0)?);
            }
            Message::CuptiRecords => self.records(payload, None, events, context)?,
            Message::CuptiWallRecords => {
                let wall_offset = context.time(long(0)?).wrapping_sub(long(1)?);
                self.records(&payload[16..], Some(wall_offset), events, context)?
            }
            Message::CuptiStart => self.has_started = true,
            Message::CuptiState => {
                let state = cupti::State::from_wire(long(1)? as u32)?;
                self.handovers
                    .change(state, long(0)?, long(2)? as u32, events, context);
            }
            Message::CodeBytes => {}
            _ => self.decode_hardware(message, payload, events, context)?,
        }
        Some(())
    }

    /// The key of a launch's stack, given the agent's: a correlation id, or a larger kind of id.
    pub fn stack_key(&mut self, word: u64) -> u64 {
        u32::try_from(word).map_or(word, |raw| self.handovers.correlation(raw))
    }

    /// Writes the gaps, and returns what is left to disassemble. The process ended at `time`.
    pub fn finish(self, time: u64, part: &mut PartWriter) -> Vec<SampledCode> {
        self.handovers.finish(time, part);
        // A CUPTI that works describes the devices at least.
        if self.has_started && !self.has_records && !self.handovers.has_handed_over() {
            part.gap(
                "A process started CUDA, and CUPTI gave no records at all. Check that it sees a \
                 GPU, that libcupti suits the driver, and that no other GPU profiler is at work"
                    .into(),
            );
        }
        if let Some(status) = self
            .unified_memory_refusal
            .filter(|_| self.has_managed_memory)
        {
            part.gap(format!("Unified memory's faults and migrations are not recorded: CUPTI answered with error {status}. They need a whole GPU that no other tool watches"));
        }
        self.hardware.finish()
    }

    /// Takes a batch. If its times are wall times and not ticks, `wall_offset` turns them into the run's.
    fn records(
        &mut self,
        mut batch: &[u8],
        wall_offset: Option<u64>,
        events: &mut Events,
        context: &mut impl Context,
    ) -> Option<()> {
        self.has_records = true;
        while !batch.is_empty() {
            self.record(Record::take(&mut batch)?, wall_offset, events, context);
        }
        Some(())
    }

    fn record(
        &mut self,
        record: Record,
        wall_offset: Option<u64>,
        events: &mut Events,
        context: &mut impl Context,
    ) -> Option<()> {
        if record.kind() == kind::DEVICE {
            // A hidden device's number may be that of a visible one.
            if record.is_hidden_device() {
                return None;
            }
            let (name, ordinal) = (
                self.strings
                    .get(&record.name_address())
                    .map(|it| it.0.clone()),
                record.device_ordinal(),
            );
            let properties = Device::NVIDIA_PROPERTIES
                .map(String::from)
                .into_iter()
                .zip(record.device_properties());
            let device = nvidia(record.device_uuid(), name.unwrap_or_default());
            self.described.insert(
                ordinal,
                Device {
                    properties: properties.collect(),
                    ..device
                },
            );
            return self
                .devices
                .contains_key(&ordinal)
                .then(|| self.start_using(ordinal, context));
        }
        let ticks = record.ticks();
        let is_counting = self.hardware.service == Some(Service::DispatchCounting)
            && record.kind() == kind::CONCURRENT_KERNEL;
        if is_counting
            && self
                .strings
                .get(&record.name_address())
                .is_some_and(|it| it.0 == OWN_KERNEL)
        {
            return None;
        }
        let (id, has_times) = (
            is_counting.then(|| record.correlation().into()),
            !ticks.contains(&0),
        );
        if !has_times && !id.is_some_and(|it| events.counts.expects(it)) {
            events.unfinished += u64::from(!record.is_call());
            return None;
        }
        let [start, end] = ticks.map(|reading| match wall_offset {
            _ if !has_times => 0,
            Some(offset) => reading.wrapping_add(offset),
            None => context.time(reading),
        });
        let correlation = record.correlation();
        let unique_id = match record.kind() {
            kind::UNIFIED_MEMORY => 0,
            _ => self.handovers.correlation(correlation),
        };
        let event = |(name, work)| GpuEvent {
            name,
            start: Nanos(start),
            end: Nanos(end.max(start)),
            correlation: unique_id,
            origin: Origin::default(),
            work,
        };
        let node = record.graph_node().map(|id| GraphNode { id, range: None });
        let (event, node) = match record.kind() {
            kind::DRIVER | kind::RUNTIME => {
                let name = self
                    .calls
                    .name((record.kind(), record.callback_id()), context.part())?;
                let arguments = self
                    .calls
                    .take_arguments((record.kind(), record.callback_id()), correlation);
                events.call(
                    event((name, Work::Call)),
                    record.calling_tid(),
                    arguments,
                    context,
                );
                return Some(());
            }
            kind::UNIFIED_MEMORY => {
                let event = event(self.paging(record, context)?);
                return context
                    .part()
                    .gate()
                    .admits(Nanos(start))
                    .then(|| events.stream.push(&event, context.part()));
            }
            kind::MEMORY => (event(self.allocation(record, start, events, context)), None),
            kind::CONCURRENT_KERNEL => (event(self.dispatch(record, events, context)), node),
            _ => {
                let ((ordinal, stream), direction) = (record.place(), record.direction());
                let work = self.transfer(
                    (ordinal, stream),
                    &direction,
                    record.copied_bytes(),
                    context,
                );
                (
                    event((
                        context
                            .part()
                            .name(Category::CudaMemoryCopy, direction.name),
                        work,
                    )),
                    node,
                )
            }
        };
        if let Some((device, _)) = event.stream() {
            events
                .counts
                .describe(device, self.described.get(&record.place().0));
        }
        let event = GpuEvent {
            origin: Origin {
                node,
                ..Origin::default()
            },
            ..event
        };
        events.counts.add(id, event, has_times, context.part());
        Some(())
    }

    fn dispatch(
        &mut self,
        record: Record,
        events: &mut Events,
        context: &mut impl Context,
    ) -> (NameId, Work) {
        let (text, name) = self
            .strings
            .entry(record.name_address())
            .or_insert_with(|| ("[kernel]".into(), None));
        let name = *name.get_or_insert_with(|| {
            let demangled = kymo_symbols::demangle(text);
            let shown = if self.keeps_symbols {
                &*text
            } else {
                &demangled
            };
            let name = context.part().name(Category::CudaKernelDispatch, shown);
            events.collectives.name_kernel(name, &demangled);
            name
        });
        let (ordinal, stream) = record.place();
        let [
            static_shared_bytes,
            dynamic_shared_bytes,
            local_bytes_per_thread,
        ] = record.kernel_memory();
        let dispatch = Dispatch {
            device: self.device(ordinal, context),
            stream,
            grid: record.grid(),
            block: record.block(),
            registers: record.registers(),
            static_shared_bytes,
            dynamic_shared_bytes,
            local_bytes_per_thread,
            packet: None,
        };
        (name, Work::Dispatch(dispatch))
    }

    fn transfer(
        &mut self,
        (ordinal, stream): (u32, u32),
        direction: &Direction,
        bytes: u64,
        context: &mut impl Context,
    ) -> Work {
        let [source, destination] = [direction.source, direction.destination]
            .map(|it| it.map(|it| self.device(it, context)));
        Work::Copy(Transfer {
            device: self.device(ordinal, context),
            stream,
            source,
            destination,
            bytes,
            is_pageable: direction.is_pageable,
        })
    }

    fn allocation(
        &mut self,
        record: Record,
        time: u64,
        events: &mut Events,
        context: &mut impl Context,
    ) -> (NameId, Work) {
        let ((memory, is_on_device), (ordinal, address, bytes, is_release)) =
            (record.memory_kind(), record.allocation());
        let device = is_on_device.then(|| self.device(ordinal, context));
        let allocation = Allocation {
            device,
            address,
            bytes,
            is_release,
        };
        self.has_managed_memory |= memory == MANAGED;
        events.memory.change(
            events.process,
            (time, Category::CudaMemoryAllocation),
            allocation,
            context.part(),
        );
        let name = format!(
            "{} {memory} memory",
            if is_release { "Free" } else { "Allocate" }
        );
        (
            context.part().name(Category::CudaMemoryAllocation, &name),
            Work::Allocation(allocation),
        )
    }

    fn paging(&mut self, record: Record, context: &mut impl Context) -> Option<(NameId, Work)> {
        let fault = |device| Work::Fault {
            device,
            address: record.paged_address(),
        };
        let (name, work) = match record.paging()? {
            Paging::HostFault => ("CPU page fault".into(), fault(None)),
            Paging::DeviceFault(ordinal) => (
                "GPU page fault".into(),
                fault(Some(self.device(ordinal, context))),
            ),
            Paging::Migration(it, cause) => {
                let place = (it.destination.or(it.source)?, 0);
                (
                    format!("Migration {} ({cause})", it.name),
                    self.transfer(place, &it, record.copied_bytes(), context),
                )
            }
        };
        Some((
            context.part().name(Category::CudaPageMigration, &name),
            work,
        ))
    }

    /// Its description may come before or after.
    fn start_using(&mut self, ordinal: u32, context: &mut impl Context) {
        let id = self.devices.entry(ordinal).or_default();
        if let Some(device) = self.described.get(&ordinal).filter(|_| id.is_none()) {
            let id = *id.insert(context.part().device(device.clone()));
            context.uses(id, device);
        }
    }

    fn device(&mut self, ordinal: u32, context: &mut impl Context) -> DeviceId {
        self.start_using(ordinal, context);
        *self
            .devices
            .entry(ordinal)
            .or_default()
            .get_or_insert_with(|| {
                let part = context.part();
                part.gap(format!(
                    "CUPTI did not describe GPU {ordinal}, so it is known only by that number"
                ));
                part.device(nvidia(format!("ordinal-{ordinal}"), "GPU".into()))
            })
    }
}

fn nvidia(uuid: String, name: String) -> Device {
    Device {
        uuid,
        vendor: "NVIDIA".into(),
        name,
        ..Device::default()
    }
}
