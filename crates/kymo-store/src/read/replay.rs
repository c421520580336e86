//! *Replays* a stored run: decodes its chunks in turn, and shows their events to a visitor.
//!
//! Each *part*, which is what one recorder has stored, is replayed by itself, with its ids and its
//! clock mapped to the run's. Only the regions that are open are kept, so memory does not grow with
//! the run's length.

use std::collections::BTreeMap;
use std::path::Path;

use crate::clock_sync::shifted::Shifted;
use crate::format::chunk::{Chunk, Kind};
use crate::read::part::{IdMap, Part};
use crate::read::visitor;
use crate::read::within::Clipped;
use crate::streams::regions::{self, Extra, Open};
use crate::streams::{collectives, gpu_stream, observations, pc_samples};
use crate::{
    Alignment, Arguments, Ending, Error, IndexedChunk, Nanos, Observation, Observer, Owner,
    ProcessId, Reading, Region, Result, Run, Sample, StateSpan, ThreadId, TimeRange, Visitor,
};

impl Run {
    /// Shows an observer the samples, thread states and counters in a time range. Other events are
    /// not read.
    pub fn observe(
        &self,
        window: TimeRange,
        observer: &mut impl Observer,
        progress: &mut dyn FnMut(u64),
    ) -> Result<()> {
        self.replay(window, &mut visitor::Only(observer), progress)
    }

    /// Shows `visitor` every event in `window`. `progress` hears of each chunk's size.
    pub fn replay(
        &self,
        window: TimeRange,
        visitor: &mut impl Visitor,
        progress: &mut dyn FnMut(u64),
    ) -> Result<()> {
        for part in &self.parts {
            self.replay_part(part, None, window, visitor, progress)?;
        }
        visitor.checkpoint().map_err(Error::Output)
    }

    pub(crate) fn clock_of(&self, part: &Part) -> Option<&Alignment> {
        self.alignments.get(part.ids.host?)
    }

    pub(crate) fn replay_part(
        &self,
        part: &Part,
        only: Option<&IndexedChunk>,
        window: TimeRange,
        visitor: &mut impl Visitor,
        progress: &mut dyn FnMut(u64),
    ) -> Result<()> {
        let Some(clock) = self
            .clock_of(part)
            .filter(|clock| clock.moves() || self.within.is_some())
        else {
            return part.replay_some(only, window, visitor, progress);
        };
        let window = TimeRange {
            from: Nanos(clock.own_time(window.from.0)),
            to: Nanos(clock.own_time(window.to.0)),
        };
        match &self.within {
            Some(within) => {
                let visitor = &mut Clipped::new(visitor, self, within);
                part.replay_some(only, window, &mut Shifted { visitor, clock }, progress)
            }
            None => part.replay_some(only, window, &mut Shifted { visitor, clock }, progress),
        }
    }
}

impl Part {
    /// Replays one chunk of a part, or all of them. Times are on the part's own clock.
    pub(crate) fn replay_some(
        &self,
        only: Option<&IndexedChunk>,
        window: TimeRange,
        visitor: &mut impl Visitor,
        progress: &mut dyn FnMut(u64),
    ) -> Result<()> {
        let (threads, skipped, scratch, lasting) = Default::default();
        let (ids, window) = (
            &self.ids,
            TimeRange {
                from: Nanos(window.from.0.max(self.kept_from)),
                ..window
            },
        );
        if window.from.0 >= window.to.0 {
            return Ok(());
        }
        let replay = Replay {
            ids,
            window,
            visitor,
            threads,
            skipped,
            scratch,
            lasting,
            known_until: 0,
        };
        match only {
            Some(only) => replay.one_chunk(self, only),
            None => replay.part(self, progress),
        }
    }
}

/// The state of one part's replay.
struct Replay<'a, V: Visitor> {
    ids: &'a IdMap,
    window: TimeRange,
    visitor: &'a mut V,
    threads: BTreeMap<ThreadId, OpenRegions<V>>,
    /// Holds a thread's open regions during a chunk, with room for all that it can open.
    scratch: Vec<Open<V::Frame>>,
    /// Each thread's last chunk before the window. It says what is open if no other follows.
    skipped: BTreeMap<u32, (&'a Path, Chunk)>,
    /// The pieces so far of spans that go on.
    lasting: BTreeMap<ThreadId, StateSpan>,
    /// The time until which the part is known to have been recorded, and so its open regions to
    /// have lasted.
    known_until: u64,
}

/// The regions that are open on one thread during a replay.
struct OpenRegions<V: Visitor> {
    open: Vec<Open<V::Frame>>,
    /// Present once the visitor has been shown the open regions.
    shown: Option<V::Thread>,
    time: u64,
    /// Whether events may have been lost since `time`, so that other regions may be open.
    is_stale: bool,
}

impl<'a, V: Visitor> Replay<'a, V> {
    fn part(mut self, part: &'a Part, progress: &mut dyn FnMut(u64)) -> Result<()> {
        let mut payload = Vec::new();
        'segments: for (path, bytes) in &part.segments {
            let Some(mut scanner) = part.scanner(path, *bytes)? else {
                continue;
            };
            loop {
                let skipped_before = scanner.skipped_bytes;
                let next = scanner.next()?;
                if scanner.skipped_bytes > skipped_before {
                    // A damaged header does not say whose chunk it was.
                    self.threads
                        .values_mut()
                        .for_each(|stack| stack.is_stale = true);
                }
                let Some(chunk) = next else { break };
                if self.is_wanted(path, &chunk) {
                    if !scanner.payload(&chunk, &mut payload)? {
                        self.note_loss(&chunk);
                    } else if self.decode(&chunk, &payload).is_none() {
                        if part.has_damaged_catalog() {
                            self.note_loss(&chunk);
                        } else if part.closed.is_none() {
                            // The catalog is cut before the definitions that this chunk needs.
                            break 'segments;
                        } else {
                            return Err(scanner.corrupt(chunk.offset));
                        }
                    }
                }
                self.visitor.checkpoint().map_err(Error::Output)?;
                progress(chunk.bytes());
            }
        }
        for (path, chunk) in std::mem::take(&mut self.skipped).into_values() {
            let Some(mut scanner) = part.scanner(path, u64::MAX)? else {
                continue;
            };
            if scanner.payload(&chunk, &mut payload)? {
                self.decode(&chunk, &payload);
            }
        }
        self.finish()
    }

    /// Notes that the events of `chunk` are missing.
    fn note_loss(&mut self, chunk: &Chunk) {
        if chunk.header.kind == Kind::Regions
            && let Some(thread) = self.ids.threads.get(chunk.header.owner as usize)
            && let Some(stack) = self.threads.get_mut(thread)
        {
            stack.is_stale = true;
        }
    }

    /// Brings a thread's open regions up to date after lost events. `carried` are those that its
    /// next chunk starts with. One that ended meanwhile ends, unfinished, where it was last seen.
    #[cold]
    fn catch_up(&mut self, stack: &mut OpenRegions<V>, carried: Vec<Open<V::Frame>>) {
        stack.is_stale = false;
        let Some(thread) = &mut stack.shown else {
            stack.open = carried;
            return;
        };
        let from = self.window.from.0;
        let lasted = (stack.open.iter().zip(&carried))
            .take_while(|(old, new)| old.name == new.name && old.start == new.start.max(from))
            .count();
        let parent_of =
            |open: &[Open<V::Frame>]| open.last().map(|top| top.data).unwrap_or_default();
        let last_seen = stack.time.clamp(from, self.window.to.0);
        while stack.open.len() > lasted {
            let Some(Open {
                name,
                is_call,
                start,
                data,
            }) = stack.open.pop()
            else {
                break;
            };
            let (end, ending) = (last_seen.max(start), Ending::Unfinished);
            let region = Region {
                name,
                start: Nanos(start),
                end: Nanos(end),
                is_call,
                ending,
            };
            self.visitor
                .exit(thread, parent_of(&stack.open), data, region);
        }
        for mut open in carried.into_iter().skip(lasted) {
            let parent_start = stack.open.last().map_or(0, |top| top.start);
            open.start = open.start.max(last_seen).max(parent_start);
            let parent = parent_of(&stack.open);
            open.data =
                self.visitor
                    .enter(thread, parent, open.name, Nanos(open.start), open.is_call);
            stack.open.push(open);
        }
    }

    fn one_chunk(mut self, part: &Part, only: &IndexedChunk) -> Result<()> {
        let ((path, bytes), mut payload) = (&part.segments[only.segment], Vec::new());
        let Some(mut scanner) = part.scanner(path, *bytes)? else {
            return Ok(());
        };
        if !scanner.payload(&only.chunk, &mut payload)? {
            return Ok(());
        }
        let is_undecodable = self.decode(&only.chunk, &payload).is_none();
        if is_undecodable && part.closed.is_some() && !part.has_damaged_catalog() {
            return Err(scanner.corrupt(only.chunk.offset));
        }
        match only.known_until {
            Some(time) => self.known_until = time,
            None => self.window.to.0 = self.window.to.0.min(only.chunk.header.end),
        }
        self.finish()
    }

    fn finish(mut self) -> Result<()> {
        for (id, mut stack) in std::mem::take(&mut self.threads) {
            let end = if stack.is_stale {
                stack.time
            } else {
                stack.time.max(self.known_until)
            };
            if end > self.window.from.0 {
                self.close(id, &mut stack, end);
            }
        }
        self.lasting
            .values()
            .for_each(|span| self.visitor.span(span));
        Ok(())
    }

    fn is_wanted(&mut self, path: &'a Path, chunk: &Chunk) -> bool {
        let (
            header,
            TimeRange {
                from: Nanos(from),
                to: Nanos(to),
            },
        ) = (chunk.header, self.window);
        match header.kind {
            Kind::Regions | Kind::Gpu | Kind::PcSamples | Kind::Collectives
                if !V::READS_REGIONS =>
            {
                false
            }
            Kind::Regions
                if self.ids.threads.get(header.owner as usize) == Some(&ThreadId::MAX) =>
            {
                false
            }
            Kind::Gpu | Kind::PcSamples | Kind::Collectives
                if self.ids.processes.get(header.owner as usize) == Some(&ProcessId::MAX) =>
            {
                false
            }
            Kind::Regions if header.end < from => {
                self.skipped.insert(header.owner, (path, *chunk));
                false
            }
            // A thread's chunks leave no time between them, so none that starts later is needed.
            Kind::Regions => {
                self.skipped.remove(&header.owner);
                header.start < to
            }
            Kind::Gpu | Kind::PcSamples | Kind::Collectives | Kind::Observations => {
                header.end >= from && header.start < to
            }
            Kind::Progress => {
                self.known_until = header.end;
                false
            }
            Kind::Catalog | Kind::Unknown => false,
        }
    }

    fn decode(&mut self, chunk: &Chunk, bytes: &[u8]) -> Option<()> {
        let owner = chunk.header.owner as usize;
        match chunk.header.kind {
            Kind::Gpu => return self.gpu(*self.ids.processes.get(owner)?, bytes),
            Kind::PcSamples => return self.pc_samples(*self.ids.processes.get(owner)?, bytes),
            Kind::Collectives => return self.collectives(*self.ids.processes.get(owner)?, bytes),
            Kind::Observations => return self.observations(bytes),
            _ => {}
        }
        let id = *self.ids.threads.get(owner)?;
        let mut events = regions::Decoder {
            bytes,
            names: &self.ids.names,
            time: chunk.header.start,
            lacks_name: false,
        };
        let open = events.carried()?;
        let mut stack = match self.threads.remove(&id) {
            Some(mut stack) if stack.is_stale => {
                self.catch_up(&mut stack, open);
                stack
            }
            Some(stack) => stack,
            None => OpenRegions {
                open,
                shown: None,
                time: 0,
                is_stale: false,
            },
        };
        events.time = events.time.max(stack.time);
        let result = self.regions(id, &mut stack, &mut events);
        stack.time = events.time;
        if !stack.open.is_empty() {
            self.threads.insert(id, stack);
        }
        result
    }

    fn regions(
        &mut self,
        id: ThreadId,
        stack: &mut OpenRegions<V>,
        events: &mut regions::Decoder,
    ) -> Option<()> {
        let TimeRange {
            from: Nanos(from),
            to: Nanos(to),
        } = self.window;
        if stack.shown.is_none() {
            let (open, depth) = Self::lend(&mut self.scratch, &stack.open, events);
            let depth = events.run(
                from,
                (open, depth),
                &mut (),
                |_, data, _, _, _| data,
                |_, _, _, _| (),
                |_, _| (),
            )?;
            stack.open = open[1..=depth].into();
            if events.bytes.is_empty() || events.lacks_name {
                return (!events.lacks_name).then_some(());
            }
            self.show(id, stack);
        }
        let (open, depth) = Self::lend(&mut self.scratch, &stack.open, events);
        let depth = Self::visit(
            self.visitor,
            stack.shown.as_mut()?,
            events,
            &self.ids.metrics,
            to,
            open,
            depth,
        );
        // After bytes that cannot be decoded, the open regions are unknown, so they are dropped.
        stack.open = open[1..=depth.unwrap_or(0)].into();
        if events.lacks_name {
            return None;
        } else if !events.bytes.is_empty() {
            self.close(id, stack, to);
        }
        depth.map(drop)
    }

    fn lend<'s>(
        scratch: &'s mut Vec<Open<V::Frame>>,
        open: &[Open<V::Frame>],
        events: &regions::Decoder,
    ) -> (&'s mut [Open<V::Frame>], usize) {
        scratch.resize(
            scratch.len().max(2 + open.len() + events.bytes.len() / 2),
            Open::default(),
        );
        scratch[1..=open.len()].copy_from_slice(open);
        (scratch, open.len())
    }

    /// The hot loop. As a function of its own, its arguments are known not to overlap.
    #[inline(never)]
    fn visit(
        visitor: &mut V,
        thread: &mut V::Thread,
        events: &mut regions::Decoder,
        metrics: &[usize],
        until: u64,
        open: &mut [Open<V::Frame>],
        depth: usize,
    ) -> Option<usize> {
        events.run(
            until,
            (open, depth),
            &mut (visitor, thread),
            #[inline(always)]
            |(visitor, thread), parent, name, time, is_call| {
                visitor.enter(thread, parent, name, Nanos(time), is_call)
            },
            #[inline(always)]
            |(visitor, thread), parent, frame, region| visitor.exit(thread, parent, frame, region),
            |(visitor, thread), extra| match extra {
                Extra::Measure(index, increase) => metrics
                    .get(index)
                    .into_iter()
                    .for_each(|metric| visitor.measure(thread, *metric, increase)),
                Extra::Note(frame, note) => visitor.note(thread, frame, note),
            },
        )
    }

    /// Tells the visitor of the regions that are open as the window begins.
    fn show(&mut self, id: ThreadId, stack: &mut OpenRegions<V>) {
        let (thread, mut parent) = (
            stack.shown.insert(self.visitor.thread(id)),
            Default::default(),
        );
        let mut earliest = self.window.from.0;
        for open in &mut stack.open {
            open.is_call &= open.start >= self.window.from.0;
            open.start = open.start.max(earliest);
            earliest = open.start;
            open.data =
                self.visitor
                    .enter(thread, parent, open.name, Nanos(open.start), open.is_call);
            parent = open.data;
        }
    }

    /// Ends the open regions at `time`, or where the window ends.
    fn close(&mut self, id: ThreadId, stack: &mut OpenRegions<V>, time: u64) {
        if stack.shown.is_none() {
            self.show(id, stack);
        }
        let Some(thread) = &mut stack.shown else {
            return;
        };
        let ending = if time >= self.window.to.0 {
            Ending::Suspended
        } else {
            Ending::Unfinished
        };
        while let Some(Open {
            name,
            is_call,
            start,
            data,
        }) = stack.open.pop()
        {
            let parent = stack.open.last().map(|open| open.data).unwrap_or_default();
            let end = time.clamp(start, self.window.to.0.max(start));
            self.visitor.exit(
                thread,
                parent,
                data,
                Region {
                    name,
                    start: Nanos(start),
                    end: Nanos(end),
                    is_call,
                    ending,
                },
            );
        }
    }

    fn observations(&mut self, mut bytes: &[u8]) -> Option<()> {
        let (
            TimeRange {
                from: Nanos(from),
                to: Nanos(to),
            },
            mut last,
        ) = (self.window, Default::default());
        while !bytes.is_empty() {
            match observations::decode(&mut bytes, &mut last, self.ids)? {
                Observation::Sample(Sample {
                    thread: ThreadId::MAX,
                    ..
                })
                | Observation::Span(StateSpan {
                    thread: ThreadId::MAX,
                    ..
                })
                | Observation::Reading(Reading {
                    owner: Owner::Thread(ThreadId::MAX) | Owner::Process(ProcessId::MAX),
                    ..
                }) => {}
                Observation::Sample(sample) if (from..to).contains(&sample.time.0) => {
                    self.visitor.sample(&sample)
                }
                Observation::Reading(reading) if (from..to).contains(&reading.time.0) => {
                    self.visitor.reading(&reading);
                }
                Observation::Span(span) if span.end.0 > from && span.start.0 < to => {
                    self.span(StateSpan {
                        start: Nanos(span.start.0.max(from)),
                        end: Nanos(span.end.0.min(to)),
                        ..span
                    });
                }
                _ => {}
            }
        }
        Some(())
    }

    fn span(&mut self, mut span: StateSpan) {
        match self.lasting.remove(&span.thread) {
            Some(earlier) if (earlier.end.0, earlier.state) == (span.start.0, span.state) => {
                span.start.0 = earlier.start.0;
            }
            Some(earlier) => self.visitor.span(&earlier),
            None => {}
        }
        if span.goes_on {
            self.lasting.insert(span.thread, span);
        } else {
            self.visitor.span(&span);
        }
    }

    fn pc_samples(&mut self, process: ProcessId, mut bytes: &[u8]) -> Option<()> {
        let mut time = 0;
        while !bytes.is_empty() {
            let sample = pc_samples::decode(&mut bytes, time, self.ids)?;
            time = sample.time.0;
            if (self.window.from.0..self.window.to.0).contains(&time) {
                self.visitor.pc_sample(process, &sample);
            }
        }
        Some(())
    }

    fn collectives(&mut self, process: ProcessId, mut bytes: &[u8]) -> Option<()> {
        let mut last = collectives::Last::default();
        while !bytes.is_empty() {
            let event = collectives::decode(&mut bytes, &mut last, self.ids)?;
            if (self.window.from.0..self.window.to.0).contains(&event.start.0) {
                self.visitor.collective(process, &event);
            }
        }
        Some(())
    }

    fn gpu(&mut self, process: ProcessId, bytes: &[u8]) -> Option<()> {
        let TimeRange {
            from: Nanos(from),
            to: Nanos(to),
        } = self.window;
        let mut events = gpu_stream::Decoder {
            bytes,
            ids: self.ids,
            last_start: 0,
            arguments: None,
        };
        while !events.bytes.is_empty() {
            let event = events.event()?;
            if event.end.0 >= from && event.start.0 < to && self.visitor.admits(process, &event) {
                let (start, end) = (event.start.0.max(from), event.end.0.min(to));
                if let Some((signature, values)) = &events.arguments {
                    self.visitor.arguments(Arguments {
                        parameters: self.ids.signatures.get(*signature)?,
                        values,
                        names: &self.ids.names,
                    });
                }
                self.visitor.gpu(process, &event.cut_to(start, end));
            }
        }
        Some(())
    }
}
