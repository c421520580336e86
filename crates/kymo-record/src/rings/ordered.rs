//! The records that can concern other threads than their own: messages, and switches of stacks.

use kymo_abi::gpu::GpuNotice;
use kymo_abi::gpu::MAX_LAUNCH_BYTES;
use kymo_abi::handshake::CallCost;
use kymo_abi::lifecycle::{ProfilerSwitch, ThreadEnd, ThreadStart};
use kymo_abi::message::NoticeKind;
use kymo_abi::message::{AgentMessage, MessageId};
use kymo_abi::mpi::{CommunicatorRanks, MpiStarted, SuspectLibrary, UnwrappedFunction};
use kymo_abi::python::{Activation, MAX_FRAMES, SWITCHES};
use kymo_abi::record::{MAX_PAYLOAD, Message, RECORD_BYTES, RecordKind};
use kymo_abi::region_metrics::{MAX_METRICS, UNKNOWN};
use kymo_abi::runtime::Annotation;
use kymo_abi::runtime::NameDefinition;
use kymo_abi::runtime::{CallInfo, Library};
use kymo_abi::timer::TimerSample;
use kymo_abi::tracing::{FiberStack, MetricValues, SignalStack, TracingSwitch};
use kymo_store::{Category, Ending, NameId, Nanos, ProcessId, RegionStream};
use rustc_hash::FxHashMap;

use crate::rings::Sink;
use crate::rings::Threads;
use crate::rings::memory::Ring;
use crate::rings::named_regions::Definition;
use crate::rings::reader::Reader;
use crate::rings::reader::take_step;
use crate::rings::shadow_stack::Fibers;
use crate::rings::shadow_stack::ShadowStack;
use crate::sources::gpu::decoding::Gpu;
use crate::sources::mpi::Mpi;
use kymo_linux::proc::Task;

/// What the rings of an image have in common.
pub struct State {
    process: ProcessId,
    pid: u32,
    is_fork: bool,
    /// The root region's name and start, until the main thread opens it.
    root: Option<(NameId, u64)>,
    /// The main thread's regions from when the image was idle, until that thread claims a ring.
    pub idle_main_stack: Option<ShadowStack>,
    pub fibers: Fibers,
    pub gpu: Option<Gpu>,
    pub mpi: Mpi,
    /// The names of Python's functions by their numbers, and the numbers that are yet to be switched off.
    pub python_names: FxHashMap<usize, NameId>,
    pub unwanted: Vec<usize>,
    /// Whether threads start with their functions untraced.
    is_muted: bool,
}

impl State {
    pub fn new(process: ProcessId, pid: u32, is_fork: bool, root: (NameId, u64)) -> Self {
        let (fibers, gpu, mpi, python_names, unwanted, is_muted) = Default::default();
        Self {
            process,
            pid,
            is_fork,
            root: Some(root),
            idle_main_stack: None,
            fibers,
            gpu,
            mpi,
            python_names,
            unwanted,
            is_muted,
        }
    }

    fn gpu(&mut self, sink: &mut Sink) -> &mut Gpu {
        self.gpu
            .get_or_insert_with(|| Gpu::new(self.process, self.pid, sink))
    }

    pub fn take_ordered(
        &mut self,
        reader: &mut Reader,
        ring: Ring,
        time: u64,
        threads: &mut Threads,
        sink: &mut Sink,
    ) {
        let record = ring.record(reader.tail);
        reader.tail += 1;
        if record.kind() == RecordKind::Message {
            let (bytes, start) = (record.value() as usize, reader.tail);
            reader.tail += bytes.div_ceil(RECORD_BYTES) as u64;
            let is_whole = bytes <= MAX_PAYLOAD && reader.tail <= reader.head;
            let Some(message) = MessageId::from_wire(record.id()).filter(|_| is_whole) else {
                return reader.discard(ring, sink);
            };
            let payload = &ring.payload(start, bytes);
            self.message(reader, message, payload, time, threads, sink);
        } else if let Some((_, stack)) = &mut reader.owner {
            let place = stack.switch_to(record.value(), time, &mut self.fibers);
            take_step(stack, &mut reader.runtime, record, [place, time], sink);
            stack.regions.flush_if_full(&mut sink.part);
        } else {
            sink.losses.lost_events += 1;
        }
    }

    fn message(
        &mut self,
        reader: &mut Reader,
        message: MessageId,
        payload: &[u8],
        time: u64,
        threads: &mut Threads,
        sink: &mut Sink,
    ) -> Option<()> {
        let number =
            |offset: usize| Some(u64::from_le_bytes(*payload.get(offset..)?.first_chunk()?));
        let words = || Some(payload.as_chunks().0.first_chunk()?.map(u64::from_le_bytes));
        let memory = || Some(number(0)?..number(0)?.checked_add(number(8)?)?);
        match message {
            ThreadStart::ID => {
                reader.disown(time, Ending::Returned, sink);
                let tid = threads.outer_id(number(0)? as u32);
                let root = self.root.take_if(|_| tid == self.pid);
                let start = root.map_or(time, |(_, start)| start);
                let id = threads.find(tid, &text(payload.get(4..)?), start, &mut sink.part);
                let begun = self.idle_main_stack.take_if(|_| tid == self.pid);
                let is_new = begun.is_none();
                let mut stack =
                    begun.unwrap_or_else(|| ShadowStack::new(RegionStream::new(id, Nanos(start))));
                stack.is_muted = self.is_muted;
                stack.has_unseen_frames = self.is_fork && tid == self.pid;
                stack.regions.laps = sink.budget.as_ref().map(|_| Vec::new());
                root.filter(|_| is_new && sink.part.gate().admits(Nanos(start)))
                    .inspect(|(name, _)| stack.enter_root(start, *name));
                reader.owner = Some((tid, stack));
            }
            ThreadEnd::ID => {
                let (tid, stack) = reader.owner.as_mut()?;
                stack.unwind_all(time);
                threads.end(*tid, text(payload), time, &mut sink.part);
            }
            TimerSample::ID => {
                let task = Task {
                    pid: self.pid,
                    tid: reader.owner.as_ref()?.0,
                };
                sink.losses.lost_samples +=
                    u64::from(!sink.hints.unwind_sample(time, task, payload));
            }
            MetricValues::ID => {
                let values = payload
                    .as_chunks()
                    .0
                    .iter()
                    .map(|it| u64::from_le_bytes(*it));
                let values = values
                    .take(MAX_METRICS)
                    .map(|it| Some(it).filter(|it| *it != UNKNOWN));
                reader.owner.as_mut()?.1.regions.measure(values.collect());
            }
            FiberStack::ID => self.fibers.declare(memory()?),
            SignalStack::ID => reader.owner.as_mut()?.1.signal_stack = memory()?,
            _ if message.number() == 0 => {
                if message == GpuNotice::ID
                    && let Some((GpuNotice::NoUnifiedMemory, status)) = GpuNotice::decode(payload)
                {
                    self.gpu(sink).decoder.refuse_unified_memory(status);
                }
                sink.losses.notice(message, payload, &mut sink.part)?;
            }
            _ if message == Message::LaunchStack.id() => {
                let task = Task {
                    pid: self.pid,
                    tid: reader.owner.as_ref()?.0,
                };
                let state = [payload.get(8..)?, &std::mem::take(&mut reader.copied_stack)].concat();
                let frames = std::mem::take(&mut reader.python_frames);
                self.gpu(sink)
                    .unwind(task, number(0)?, (state, frames), time, sink);
            }
            _ if message == Message::PythonFrames.id()
                && reader.python_frames.len() >= MAX_FRAMES => {}
            _ if message == Message::PythonFrames.id() => {
                let frames = payload.as_chunks().0.as_chunks().0.iter();
                reader
                    .python_frames
                    .extend(frames.map(|it| Activation::decode(it.map(u64::from_le_bytes))));
            }
            _ if message == Message::StackPiece.id()
                && reader.copied_stack.len() >= MAX_LAUNCH_BYTES => {}
            _ if message == Message::StackPiece.id() => {
                reader.copied_stack.extend_from_slice(payload)
            }
            _ if message == Message::StackWords.id() => {
                for [offset, word] in payload.as_chunks::<8>().0.as_chunks().0 {
                    let offset =
                        Some(usize::from_le_bytes(*offset)).filter(|it| *it < MAX_LAUNCH_BYTES)?;
                    reader
                        .copied_stack
                        .resize(reader.copied_stack.len().max(offset + 8), 0);
                    reader.copied_stack[offset..offset + 8].copy_from_slice(word);
                }
            }
            _ if message == Message::GreenletSwitch.id() => {
                let stack = &mut reader.owner.as_mut()?.1;
                let is_recorded = sink.part.gate().admits(Nanos(time)) && !stack.is_muted;
                reader
                    .runtime
                    .python
                    .switch(number(0)?, number(8)?, time, is_recorded, stack);
            }
            ProfilerSwitch::ID => {}
            NameDefinition::ID => {
                let it = Definition::decode(payload)?;
                let (name, number) = (
                    reader.runtime.define(&it, self.pid, sink),
                    it.python_number(),
                );
                if it.library == Library::PYTHON
                    && !it.is_specimen()
                    && (1..SWITCHES).contains(&number)
                {
                    match name {
                        Some(name) => _ = self.python_names.insert(number, name),
                        None => self.unwanted.push(number),
                    }
                }
            }
            _ if message == Message::PythonCost.id() => {
                let cost = CallCost {
                    whole: number(0)?,
                    inside: number(8)?,
                };
                let Sink {
                    functions,
                    clock,
                    part,
                    ..
                } = sink;
                functions
                    .probe_costs
                    .store(Category::Python, cost, clock, part);
            }
            CallInfo::ID => reader.runtime.detail(
                CallInfo::decode(words()?)?,
                time,
                &mut reader.owner.as_mut()?.1,
                &mut self.mpi,
                sink,
            ),
            Annotation::ID => {
                reader
                    .runtime
                    .annotate(payload, &mut reader.owner.as_mut()?.1, sink)?
            }
            MpiStarted::ID => {
                self.mpi.start(words()?);
                sink.losses.mpi_suspects.clear(self.process);
            }
            SuspectLibrary::ID if self.mpi.place.is_some() => {}
            SuspectLibrary::ID => sink
                .losses
                .mpi_suspects
                .add(self.process, self.pid, payload),
            CommunicatorRanks::ID => self
                .mpi
                .communicators
                .describe(words()?, payload[32..].as_chunks().0),
            UnwrappedFunction::ID => _ = sink.losses.unwrapped_mpi.insert(text(payload)),
            TracingSwitch::ID => {
                let [is_on, is_inherited] = payload.first_chunk()?.map(|it| it != 0);
                (reader.owner.as_mut()?.1.is_muted, sink.losses.has_muted) = (!is_on, true);
                self.is_muted = if is_inherited { !is_on } else { self.is_muted };
            }
            _ => {
                Message::from_wire(message.to_wire())?;
                self.gpu(sink).message(message, payload, threads, sink)
            }
        }
        Some(())
    }
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|byte| *byte == 0).next().unwrap_or_default()).into()
}
