//! *Replays* a stored run: decodes its chunks in turn, and shows their events to a visitor.
//!
//! Each *part*, which is the folder that one recorder has written, is replayed by itself, with its
//! ids and its clock mapped to the run's. This file chooses and reads the chunks. `regions` follows
//! the nested regions of each thread, and `flat_events` shows all other events.

mod flat_events;
mod regions;

use std::collections::BTreeMap;
use std::path::Path;

use regions::OpenRegions;

use crate::clock_sync::shifted::Shifted;
use crate::format::chunk::{Chunk, Kind};
use crate::format::malformed::{Malformed, look_up};
use crate::read::part::{IdMap, Part};
use crate::read::visitor;
use crate::read::within::Clipped;
use crate::streams::regions::Open;
use crate::{
    Alignment, Error, IndexedChunk, Nanos, Observer, ProcessId, Result, Run, StateSpan, ThreadId,
    TimeRange, Visitor,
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

    /// How the clock of a part's host relates to the run's.
    pub(crate) fn clock_of(&self, part: &Part) -> Option<&Alignment> {
        self.alignments.get(part.ids.host?)
    }

    /// Replays `only` one chunk of a part, or else all. Times are on the run's clock.
    pub(crate) fn replay_part(
        &self,
        part: &Part,
        only: Option<&IndexedChunk>,
        window: TimeRange,
        visitor: &mut impl Visitor,
        progress: &mut dyn FnMut(u64),
    ) -> Result<()> {
        // The usual run has one clock and no filter, and is replayed without any wrapper.
        let needs_wrapper = |clock: &&Alignment| clock.moves() || self.within.is_some();
        let Some(clock) = self.clock_of(part).filter(needs_wrapper) else {
            return part.replay_some(only, window, visitor, progress);
        };
        let window = TimeRange {
            from: clock.own_time(window.from),
            to: clock.own_time(window.to),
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
    /// Replays `only` one chunk of a part, or else all. Times are on the part's own clock.
    pub(crate) fn replay_some(
        &self,
        only: Option<&IndexedChunk>,
        mut window: TimeRange,
        visitor: &mut impl Visitor,
        progress: &mut dyn FnMut(u64),
    ) -> Result<()> {
        window.from = window.from.max(Nanos(self.kept_from));
        if window.from >= window.to {
            return Ok(());
        }
        let replay = Replay {
            ids: &self.ids,
            window,
            visitor,
            threads: BTreeMap::new(),
            scratch: Vec::new(),
            skipped: BTreeMap::new(),
            unended_spans: BTreeMap::new(),
            known_until: 0,
        };
        match only {
            Some(only) => replay.one_chunk(self, only),
            None => replay.all_chunks(self, progress),
        }
    }
}

/// The state of one part's replay.
struct Replay<'a, V: Visitor> {
    ids: &'a IdMap,
    window: TimeRange,
    visitor: &'a mut V,
    /// The threads that have open regions. Nothing else is kept, so memory does not grow with the run.
    threads: BTreeMap<ThreadId, OpenRegions<V>>,
    /// Holds a thread's open regions during a chunk, with room for all that it can open.
    scratch: Vec<Open<V::Frame>>,
    /// Each thread's last chunk before the window, with its file. It says what is open if no other
    /// follows.
    skipped: BTreeMap<u32, (&'a Path, Chunk)>,
    /// A long state of a thread is stored in pieces. These are the pieces so far, joined.
    unended_spans: BTreeMap<ThreadId, StateSpan>,
    /// The time until which the part is known to have been recorded, and so its open regions to
    /// have lasted.
    known_until: u64,
}

impl<'a, V: Visitor> Replay<'a, V> {
    fn all_chunks(mut self, part: &'a Part, progress: &mut dyn FnMut(u64)) -> Result<()> {
        let mut payload = Vec::new();
        'segments: for segment in &part.segments {
            let Some(mut scanner) = part.scanner(&segment.path, segment.bytes)? else {
                continue;
            };
            loop {
                let skipped_before = scanner.skipped_bytes;
                let next = scanner.next()?;
                if scanner.skipped_bytes > skipped_before {
                    // A damaged header does not say whose chunk it was.
                    for stack in self.threads.values_mut() {
                        stack.is_stale = true;
                    }
                }
                let Some(chunk) = next else { break };
                if self.is_wanted(&segment.path, &chunk) {
                    if !scanner.payload(&chunk, &mut payload)? {
                        self.note_loss(&chunk);
                    } else if let Err(cause) = self.decode(&chunk, &payload) {
                        if part.has_damaged_catalog() {
                            self.note_loss(&chunk);
                        } else if part.closed.is_none() {
                            // The catalog is cut before the definitions that this chunk needs.
                            break 'segments;
                        } else {
                            return Err(scanner.corrupt(chunk.offset, cause));
                        }
                    }
                }
                self.visitor.checkpoint().map_err(Error::Output)?;
                progress(chunk.bytes());
            }
        }
        self.read_skipped_chunks(part, &mut payload)?;
        self.finish();
        Ok(())
    }

    /// Learns which regions are open throughout the window, in the threads that have no event in it.
    fn read_skipped_chunks(&mut self, part: &Part, payload: &mut Vec<u8>) -> Result<()> {
        for (path, chunk) in std::mem::take(&mut self.skipped).into_values() {
            if let Some(mut scanner) = part.scanner(path, u64::MAX)?
                && scanner.payload(&chunk, payload)?
            {
                // A fault outside the window is no reason to refuse what lies inside it.
                let _ = self.decode(&chunk, payload);
            }
        }
        Ok(())
    }

    fn one_chunk(mut self, part: &Part, only: &IndexedChunk) -> Result<()> {
        let segment = &part.segments[only.segment];
        let Some(mut scanner) = part.scanner(&segment.path, segment.bytes)? else {
            return Ok(());
        };
        let mut payload = Vec::new();
        if !scanner.payload(&only.chunk, &mut payload)? {
            return Ok(());
        }
        let has_all_definitions = part.closed.is_some() && !part.has_damaged_catalog();
        if let Err(cause) = self.decode(&only.chunk, &payload)
            && has_all_definitions
        {
            return Err(scanner.corrupt(only.chunk.offset, cause));
        }
        match only.known_until {
            Some(time) => self.known_until = time,
            None => self.window.to = self.window.to.min(Nanos(only.chunk.header.end)),
        }
        self.finish();
        Ok(())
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

    /// Shows the visitor all that has not ended.
    fn finish(mut self) {
        self.close_all_threads();
        for span in self.unended_spans.values() {
            self.visitor.span(span);
        }
    }

    /// Whether a chunk's payload has to be read. It also takes in what the header alone says.
    fn is_wanted(&mut self, path: &'a Path, chunk: &Chunk) -> bool {
        let header = chunk.header;
        let owner = header.owner as usize;
        let ends_too_early = header.end < self.window.from.0;
        let starts_in_time = header.start < self.window.to.0;
        match header.kind {
            Kind::Regions => {
                if !V::READS_REGIONS || self.ids.threads.get(owner) == Some(&ThreadId::MAX) {
                    return false;
                }
                if ends_too_early {
                    self.skipped.insert(header.owner, (path, *chunk));
                    return false;
                }
                // A thread's chunks leave no time between them, so the earlier one is not needed.
                self.skipped.remove(&header.owner);
                starts_in_time
            }
            Kind::Gpu | Kind::PcSamples | Kind::Collectives => {
                let is_left_out = self.ids.processes.get(owner) == Some(&ProcessId::MAX);
                V::READS_REGIONS && !is_left_out && !ends_too_early && starts_in_time
            }
            Kind::Observations => !ends_too_early && starts_in_time,
            Kind::Progress => {
                self.known_until = header.end;
                false
            }
            Kind::Catalog | Kind::Unknown => false,
        }
    }

    /// Shows the visitor the events of one chunk.
    fn decode(&mut self, chunk: &Chunk, bytes: &[u8]) -> std::result::Result<(), Malformed> {
        let owner = chunk.header.owner as usize;
        let process = look_up(&self.ids.processes, owner);
        match chunk.header.kind {
            Kind::Regions => {
                let thread = look_up(&self.ids.threads, owner)?;
                self.regions(thread, chunk.header.start, bytes)
            }
            Kind::Gpu => self.gpu(process?, bytes),
            Kind::PcSamples => self.pc_samples(process?, bytes),
            Kind::Collectives => self.collectives(process?, bytes),
            Kind::Observations => self.observations(bytes),
            Kind::Catalog | Kind::Progress | Kind::Unknown => Ok(()),
        }
    }
}
