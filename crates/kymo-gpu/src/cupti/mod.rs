//! Decodes what the agent forwards from CUPTI and NVTX, for one process.

mod calls;
mod record;

use calls::Calls;
use kymo_abi::cupti::kind;
use kymo_abi::record::{Marker, Message};
use kymo_store::*;
use record::{Direction, MANAGED, Paging, Record};
use rustc_hash::FxHashMap;

use crate::Context;
use crate::launches::Launches;
use crate::markers::Markers;
use crate::memory::MemoryInUse;

/// The state of one process's CUDA recording.
pub struct CuptiDecoder {
    process: ProcessId,
    stream: GpuStream,
    launches: Launches,
    markers: Markers,
    memory: MemoryInUse,
    calls: Calls,
    /// By address in the process. Each becomes a name when first used.
    strings: FxHashMap<u64, (String, Option<NameId>)>,
    /// By the process's ordinal: those that it can see, and those that it uses.
    described: FxHashMap<u32, Device>,
    devices: FxHashMap<u32, Option<DeviceId>>,
    unfinished: u64,
    unreadable: u64,
    has_managed_memory: bool,
    /// CUPTI's status, if it will not report unified memory.
    pub unified_memory_refusal: Option<u64>,
}

impl CuptiDecoder {
    /// A decoder whose events belong to `process`.
    pub fn new(process: ProcessId) -> Self {
        let (launches, markers, memory, calls, strings, described, devices) = Default::default();
        let (unfinished, unreadable, has_managed_memory, unified_memory_refusal) =
            Default::default();
        Self {
            process,
            stream: GpuStream::new(process),
            launches,
            markers,
            memory,
            calls,
            strings,
            described,
            devices,
            unfinished,
            unreadable,
            has_managed_memory,
            unified_memory_refusal,
        }
    }

    /// Takes one of the agent's messages about GPUs and markers.
    pub fn message(&mut self, message: Message, payload: &[u8], context: &mut impl Context) {
        self.unreadable += u64::from(self.decode(message, payload, context).is_none());
    }

    fn decode(
        &mut self,
        message: Message,
        mut payload: &[u8],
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
            Message::CuptiStreamName => context.part().name_stream(self.process, word(0)?, text()?),
            Message::CuptiContext => self.start_using(word(0)?, context),
            Message::CuptiGraphNode => {
                let thread = context.thread(long(2)? as u32, self.markers.last_time);
                let range = self.markers.open_at(thread, u64::MAX).map(|it| it.path);
                self.launches.add_node(long(0)?, long(1)?, range);
            }
            Message::Marker => {
                let (marker, texts) = Marker::decode(payload)?;
                self.markers.take(marker, texts, &mut self.stream, context);
            }
            Message::CuptiRecords => {
                while !payload.is_empty() {
                    self.record(Record::take(&mut payload)?, context);
                }
            }
            _ => {}
        }
        Some(())
    }

    /// Holds back the work of a `Message::LaunchStack` that starts with `key`, for [`Self::stack`].
    pub fn await_stack(&mut self, key: u64) {
        self.launches.set_stack(key, None);
    }

    /// Takes what that message was unwound to.
    pub fn stack(&mut self, key: u64, stack: Option<Stack>) {
        self.launches.set_stack(key, Some(stack));
    }

    /// Writes what is ready. Call it every 100 ms.
    pub fn flush(&mut self, part: &mut PartWriter) {
        self.launches.flush(false, &mut self.stream, part);
        self.markers.forget_idle();
        self.stream.flush(part);
        self.memory.flush(part);
    }

    /// Writes the rest, and the gaps. The process ended at `time`.
    pub fn finish(mut self, time: u64, part: &mut PartWriter) {
        self.launches.flush(true, &mut self.stream, part);
        self.markers.finish(time, &mut self.stream, part);
        self.flush(part);
        let Launches { unlinked, shifted, largest_shift, .. } = self.launches;
        let shift = format!(
            "GPU operations seemed to start before their launch, and were moved later by at most \
             {largest_shift} ns. Their durations are unchanged"
        );
        let gaps = [
            (
                self.unfinished,
                "GPU operations had not finished when their recording ended, so they have no times. Synchronise before exiting",
            ),
            (
                self.unreadable,
                "batches of CUPTI records could not be decoded. Please report this with the CUDA version",
            ),
            (unlinked, "GPU operations have no recorded call that launched them"),
            (shifted, &shift),
            (
                self.markers.unbalanced,
                "pop(s) of marked ranges had no push, and are ignored. Check that they balance",
            ),
            (
                self.markers.overflowed,
                "NVTX ranges are unnamed or left out: there are too many names, or too many that never end",
            ),
        ];
        for (count, text) in gaps.into_iter().filter(|(count, _)| *count > 0) {
            part.gap(format!("{count} {text}"));
        }
        if let Some(status) = self.unified_memory_refusal.filter(|_| self.has_managed_memory) {
            part.gap(format!("Unified memory's faults and migrations are not recorded: CUPTI answered with error {status}. They need a whole GPU that no other tool watches"));
        }
    }

    fn record(&mut self, record: Record, context: &mut impl Context) -> Option<()> {
        if record.kind() == kind::DEVICE {
            let (name, ordinal) = (
                self.strings.get(&record.name_address()).map(|it| it.0.clone()),
                record.device_ordinal(),
            );
            self.described.insert(ordinal, nvidia(record.device_uuid(), name.unwrap_or_default()));
            return self.devices.contains_key(&ordinal).then(|| self.start_using(ordinal, context));
        }
        let ticks = record.ticks();
        if ticks.contains(&0) {
            self.unfinished += u64::from(!record.is_call());
            return None;
        }
        let ([start, end], correlation) =
            (ticks.map(|ticks| context.time(ticks)), record.correlation());
        let event = |(name, work)| GpuEvent {
            name,
            start,
            end: end.max(start),
            correlation: correlation.into(),
            origin: Origin::default(),
            work,
        };
        let node = record.graph_node().map(|id| GraphNode { id, range: None });
        let (event, node) = match record.kind() {
            kind::DRIVER | kind::RUNTIME => {
                let name =
                    self.calls.name((record.kind(), record.callback_id()), context.part())?;
                self.call(record, event((name, Work::Call)), context);
                return Some(());
            }
            kind::UNIFIED_MEMORY => {
                let event = GpuEvent { correlation: 0, ..event(self.paging(record, context)?) };
                return context
                    .part()
                    .gate()
                    .admits(start)
                    .then(|| self.stream.push(&event, context.part()));
            }
            kind::MEMORY => (event(self.allocation(record, start, context)), None),
            kind::CONCURRENT_KERNEL => {
                let event = event(self.dispatch(record, context));
                self.strings
                    .get(&record.name_address())
                    .and_then(|(text, _)| collective_channel(text))
                    .into_iter()
                    .for_each(|it| context.meets(it, [start, end]));
                (event, node)
            }
            _ => {
                let ((ordinal, stream), direction) = (record.place(), record.direction());
                let work =
                    self.transfer((ordinal, stream), &direction, record.copied_bytes(), context);
                (event((context.part().name(Category::CudaMemoryCopy, direction.name), work)), node)
            }
        };
        self.launches.add(
            GpuEvent { origin: Origin { node, ..Origin::default() }, ..event },
            &mut self.stream,
            context.part(),
        );
        Some(())
    }

    fn call(&mut self, record: Record, mut event: GpuEvent, context: &mut impl Context) {
        let thread = context.thread(record.calling_tid(), event.start);
        event.origin.thread = Some(thread);
        self.launches.add_call(&event, self.markers.open_at(thread, event.start));
        let arguments =
            self.calls.take_arguments((record.kind(), record.callback_id()), record.correlation());
        if context.part().gate().admits(event.start) {
            self.stream.push_with(
                &event,
                arguments.as_ref().map(|(id, values)| (*id, &values[..])),
                context.part(),
            );
        }
    }

    fn dispatch(&mut self, record: Record, context: &mut impl Context) -> (NameId, Work) {
        let (text, name) =
            self.strings.entry(record.name_address()).or_insert_with(|| ("[kernel]".into(), None));
        let name = *name.get_or_insert_with(|| {
            context.part().name(Category::CudaKernelDispatch, &kymo_symbols::demangle(text))
        });
        let (ordinal, stream) = record.place();
        let [static_shared_bytes, dynamic_shared_bytes, local_bytes_per_thread] =
            record.kernel_memory();
        let dispatch = Dispatch {
            device: self.device(ordinal, context),
            stream,
            grid: record.grid(),
            block: record.block(),
            registers: record.registers(),
            static_shared_bytes,
            dynamic_shared_bytes,
            local_bytes_per_thread,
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
        })
    }

    fn allocation(
        &mut self,
        record: Record,
        time: u64,
        context: &mut impl Context,
    ) -> (NameId, Work) {
        let ((memory, is_on_device), (ordinal, address, bytes, is_release)) =
            (record.memory_kind(), record.allocation());
        let device = is_on_device.then(|| self.device(ordinal, context));
        let allocation = Allocation { device, address, bytes, is_release };
        self.has_managed_memory |= memory == MANAGED;
        self.memory.change(self.process, time, allocation, context.part());
        let name = format!("{} {memory} memory", if is_release { "Free" } else { "Allocate" });
        (context.part().name(Category::CudaMemoryAllocation, &name), Work::Allocation(allocation))
    }

    fn paging(&mut self, record: Record, context: &mut impl Context) -> Option<(NameId, Work)> {
        let fault = |device| Work::Fault { device, address: record.paged_address() };
        let (name, work) = match record.paging()? {
            Paging::HostFault => ("CPU page fault".into(), fault(None)),
            Paging::DeviceFault(ordinal) => {
                ("GPU page fault".into(), fault(Some(self.device(ordinal, context))))
            }
            Paging::Migration(it, cause) => {
                let place = (it.destination.or(it.source)?, 0);
                (
                    format!("Migration {} ({cause})", it.name),
                    self.transfer(place, &it, record.copied_bytes(), context),
                )
            }
        };
        Some((context.part().name(Category::CudaPageMigration, &name), work))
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
        *self.devices.entry(ordinal).or_default().get_or_insert_with(|| {
            let part = context.part();
            part.gap(format!(
                "CUPTI did not describe GPU {ordinal}, so it is known only by that number"
            ));
            part.device(nvidia(format!("ordinal-{ordinal}"), "GPU".into()))
        })
    }
}

fn nvidia(uuid: String, name: String) -> Device {
    Device { host: 0, uuid, vendor: "NVIDIA".into(), name }
}

/// For a kernel of NCCL that no rank leaves before all have come: a number for its kind.
fn collective_channel(kernel: &str) -> Option<u64> {
    let rest = kernel.get(..32).unwrap_or(kernel).find("nccl").map(|start| &kernel[start..])?;
    (1..)
        .zip(["Kernel_AllReduce", "Kernel_AllGather", "Kernel_ReduceScatter"])
        .find_map(|(kind, name)| rest.contains(name).then_some(kind))
}
