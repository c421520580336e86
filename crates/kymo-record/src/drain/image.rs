//! One process image, from its start to its exit or `exec`.
//!
//! Entries and exits concern only their own thread, and are taken ring by ring. Messages and stack
//! switches can concern others, as fibers move, so those are taken in order of time across rings.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use kymo_abi::record::{Kind, LANDING_PAD, MAX_PAYLOAD, Message, RECORD_BYTES, Record};
use kymo_store::{Ending, NameId, ProcessId, RegionStream, Step};

use super::gpu::Gpu;
use super::shared::Ring;
use super::stacks::{Fibers, ShadowStack};
use super::{Shared, Sink, Threads};
use crate::clock::Segment;
use crate::functions::UNNAMED;
use crate::proc::Task;
use crate::sampling::Hint;

/// Records between two chances for the writer to go on.
const BATCH: u64 = 8192;

pub struct Image {
    shared: Shared,
    readers: Vec<Reader>,
    state: State,
}

/// What the rings of an image have in common.
struct State {
    process: ProcessId,
    pid: u32,
    is_fork: bool,
    /// The root region's name and start, until the first thread opens it.
    root: Option<(NameId, u64)>,
    fibers: Fibers,
    gpu: Option<Gpu>,
}

#[derive(Default)]
struct Reader {
    tail: u64,
    head: u64,
    /// The system id and the stack of the ring's present owner.
    owner: Option<(u32, ShadowStack)>,
}

impl Image {
    pub fn new(
        shared: Shared,
        process: ProcessId,
        pid: u32,
        is_fork: bool,
        root: (NameId, u64),
    ) -> Self {
        let state =
            State { process, pid, is_fork, root: Some(root), fibers: Fibers::default(), gpu: None };
        Self { shared, readers: Vec::new(), state }
    }

    /// Takes what has been written, and says whether any ring had much.
    pub fn drain(&mut self, threads: &mut Threads, sink: &mut Sink) -> bool {
        self.shared.header().heartbeat.fetch_add(1, Relaxed);
        // Whatever led to a record from before this instant was committed before the heads are read.
        let horizon = kymo_abi::ticks();
        self.readers.resize_with(self.shared.rings_used().max(self.readers.len()), Reader::default);
        let mut is_busy = false;
        for (index, reader) in self.readers.iter_mut().enumerate() {
            let ring = self.shared.ring(index);
            reader.head = ring.head();
            let unread = reader.head.wrapping_sub(reader.tail);
            if unread > ring.capacity() {
                reader.discard(ring, sink);
            }
            is_busy |= unread >= ring.capacity() / 16;
        }

        let mut waiting = BinaryHeap::new();
        for (index, reader) in self.readers.iter_mut().enumerate() {
            let stop = reader.take_calls(self.shared.ring(index), horizon, sink);
            waiting.extend(stop.map(|ticks| Reverse((ticks, index))));
        }
        while let Some(Reverse((ticks, index))) = waiting.pop() {
            // A record from the future can only be a damaged one, which must not block its ring.
            if ticks > horizon && ticks <= kymo_abi::ticks() {
                continue;
            }
            let (reader, ring) = (&mut self.readers[index], self.shared.ring(index));
            self.state.take_ordered(reader, ring, sink.clock.time(ticks), threads, sink);
            waiting.extend(reader.take_calls(ring, horizon, sink).map(|it| Reverse((it, index))));
        }
        for (index, reader) in self.readers.iter().enumerate() {
            self.shared.ring(index).release(reader.tail);
        }
        is_busy
    }

    /// Asks writers to ring the doorbell when they have much, or tells them not to.
    pub fn set_asleep(&self, is_asleep: bool) {
        self.shared.header().asleep.store(is_asleep.into(), Relaxed);
    }

    /// Tells writers that nothing more is wanted.
    pub fn close(&self) {
        self.shared.header().closed.store(1, Relaxed);
    }

    /// The status and the time of a call to `exit`.
    pub fn exit(&self) -> Option<(i32, u64)> {
        let header = self.shared.header();
        let ticks = header.exit_ticks.load(Acquire);
        (ticks != 0).then(|| (header.exit_code.load(Relaxed) as i32, ticks))
    }

    /// The events lost, and the ticks spent waiting.
    pub fn losses(&self) -> (u64, u64) {
        (self.shared.lost(), self.shared.header().wait_ticks.load(Relaxed))
    }

    pub fn flush(&mut self, sink: &mut Sink) {
        for (_, stack) in self.readers.iter_mut().filter_map(|reader| reader.owner.as_mut()) {
            stack.regions.flush(&mut sink.part);
        }
        if let Some(gpu) = &mut self.state.gpu {
            gpu.decoder.flush(&mut sink.part);
        }
    }

    /// Takes the last records, and ends the open regions at `time`.
    pub fn finish(mut self, time: u64, root: Ending, threads: &mut Threads, sink: &mut Sink) {
        self.drain(threads, sink);
        self.readers.iter_mut().for_each(|reader| reader.disown(time, root, sink));
        if let Some(gpu) = self.state.gpu.take() {
            gpu.decoder.finish(&mut sink.part);
        }
        let (lost, wait_ticks) = self.losses();
        sink.losses.lost_events = sink.losses.lost_events.saturating_add(lost);
        sink.losses.wait_ticks = sink.losses.wait_ticks.saturating_add(wait_ticks);
    }
}

impl Reader {
    /// Takes entries and exits, up to a record that must be ordered, whose ticks it returns.
    fn take_calls(&mut self, ring: Ring, near: u64, sink: &mut Sink) -> Option<u64> {
        let mut released = self.tail;
        while self.tail < self.head {
            let record = ring.record(self.tail);
            let ticks = record.ticks(near);
            let Some((_, stack)) = &mut self.owner else { return Some(ticks) };
            let time = sink.clock.time(ticks);
            match (record.kind(), stack.place(record.value())) {
                (Kind::Enter, Some(place)) => {
                    stack.enter(place, time, sink.functions.name(record.id(), &mut sink.part));
                }
                (Kind::Exit, Some(place)) => stack.exit(place, time),
                (Kind::Resume, Some(place)) if record.id() == LANDING_PAD => {
                    stack.unwind_to(place, time)
                }
                _ => return Some(ticks),
            }
            let records = ring.records(self.tail + 1, self.head);
            self.tail += 1 + take_plain_calls(
                records,
                stack,
                sink.clock.segment(ticks),
                sink.functions.known_names(),
            );
            stack.regions.flush_if_full(&mut sink.part);
            if self.tail - released >= BATCH {
                released = self.tail;
                ring.release(released);
            }
        }
        None
    }

    fn discard(&mut self, ring: Ring, sink: &mut Sink) {
        sink.losses.damaged_rings += 1;
        self.tail = self.head;
        ring.release(self.tail);
    }

    fn disown(&mut self, time: u64, root: Ending, sink: &mut Sink) {
        if let Some((_, mut stack)) = self.owner.take() {
            stack.finish(time, root);
            stack.regions.flush(&mut sink.part);
            sink.losses.unmatched_exits += stack.unmatched_exits;
        }
    }
}

impl State {
    fn take_ordered(
        &mut self,
        reader: &mut Reader,
        ring: Ring,
        time: u64,
        threads: &mut Threads,
        sink: &mut Sink,
    ) {
        let record = ring.record(reader.tail);
        reader.tail += 1;
        if record.kind() == Kind::Message {
            let (bytes, start) = (record.value() as usize, reader.tail);
            reader.tail += bytes.div_ceil(RECORD_BYTES) as u64;
            let is_whole = bytes <= MAX_PAYLOAD && reader.tail <= reader.head;
            let Some(message) = Message::from_wire(record.id()).filter(|_| is_whole) else {
                return reader.discard(ring, sink);
            };
            let words: Vec<_> =
                (start..reader.tail).map(|at| ring.record(at).0.map(u64::to_le_bytes)).collect();
            let payload = &words.as_flattened().as_flattened()[..bytes];
            self.message(reader, message, payload, time, threads, sink);
        } else if let Some((_, stack)) = &mut reader.owner {
            let place = stack.switch_to(record.value(), time, &mut self.fibers);
            match record.kind() {
                Kind::Enter => {
                    stack.enter(place, time, sink.functions.name(record.id(), &mut sink.part))
                }
                Kind::Exit => stack.exit(place, time),
                _ => stack.unwind_to(place, time),
            }
            stack.regions.flush_if_full(&mut sink.part);
        } else {
            sink.losses.lost_events += 1;
        }
    }

    fn message(
        &mut self,
        reader: &mut Reader,
        message: Message,
        payload: &[u8],
        time: u64,
        threads: &mut Threads,
        sink: &mut Sink,
    ) -> Option<()> {
        let number =
            |offset: usize| Some(u64::from_le_bytes(*payload.get(offset..)?.first_chunk()?));
        let memory = || Some(number(0)?..number(0)?.checked_add(number(8)?)?);
        match message {
            Message::ThreadStart => {
                reader.disown(time, Ending::Returned, sink);
                let (tid, root) = (number(0)? as u32, self.root.take());
                let start = root.map_or(time, |(_, start)| start);
                let id = threads.find(tid, &text(payload.get(4..)?), start, &mut sink.part);
                let mut stack = ShadowStack::new(RegionStream::new(id, start));
                stack.has_unseen_frames = self.is_fork && tid == self.pid;
                root.inspect(|(name, _)| stack.enter_root(start, *name));
                reader.owner = Some((tid, stack));
            }
            Message::ThreadEnd => {
                let (tid, stack) = reader.owner.as_mut()?;
                stack.unwind_all(time);
                threads.end(*tid, text(payload), time, &mut sink.part);
            }
            Message::Sample => {
                let task = Task { pid: self.pid, tid: reader.owner.as_ref()?.0 };
                sink.hints.send(time, || Hint::TimerSample(task, payload.into()));
            }
            Message::FiberStack => self.fibers.declare(memory()?),
            Message::SignalStack => reader.owner.as_mut()?.1.signal_stack = memory()?,
            Message::Notice => sink.losses.notice(number(0)? as u32, number(4)?, &mut sink.part),
            Message::CuptiStart
            | Message::CuptiCallName
            | Message::CuptiString
            | Message::CuptiRecords => {
                let gpu = self
                    .gpu
                    .get_or_insert_with(|| Gpu::new(self.process, self.pid, &mut sink.part));
                gpu.message(message, payload, threads, sink);
            }
        }
        Some(())
    }
}

/// The recorder's hot loop. It stops at the first record that is at all unusual.
#[inline(never)]
fn take_plain_calls(
    records: impl Iterator<Item = Record>,
    stack: &mut ShadowStack,
    clock: Segment,
    names: &[NameId],
) -> u64 {
    let plain = stack.plain();
    let (lowest, span) = (plain.start, plain.end.saturating_sub(plain.start));
    let steps = records.map_while(|record| {
        let name = match record.kind() {
            Kind::Enter => Some(*names.get(record.id() as usize).filter(|name| **name != UNNAMED)?),
            Kind::Exit => None,
            _ => return None,
        };
        let (place, time) = (record.value(), clock.time(record)?);
        (place.wrapping_sub(lowest) < span).then_some(Step { time, name, place })
    });
    stack.regions.burst(steps) as u64
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|byte| *byte == 0).next().unwrap_or_default()).into()
}
