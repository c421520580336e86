//! Reduces the events in a run's chunks to cells, which are what the timeline shows at one
//! resolution.
//!
//! A thread can make millions of calls in one column of pixels. So its stack is turned into a call
//! path only about once a column, and all other events cost only a comparison.

use kymo_analysis::timeline::SliceTrack;
use kymo_store::{
    Ending, GpuEvent, IndexedChunk, NameId, Nanos, Observer, ProcessId, Reading, Region, Result,
    Run, Sample, Stack, StateSpan, ThreadId, TimeRange, Visitor,
};
use rustc_hash::FxHashMap;

use crate::cells::{self, Cell, MAX_DEPTH, Mark, Paths};
use crate::tracks::{Track, name_of_state, times_of};

/// The cells of each track and row.
pub type Lanes = FxHashMap<(Track, usize), Vec<Cell>>;

/// Makes cells from one chunk after another.
pub struct Downsampler<'a> {
    run: &'a Run,
    paths: &'a mut Paths,
    pub lanes: Lanes,
    /// The resolution, in nanoseconds.
    width: u64,
    /// The time at which the current chunk comes into sight.
    floor: u64,
    /// The path of each of the run's stacks, once it has been needed.
    stacks: FxHashMap<Stack, u32>,
}

/// How far one thread's regions have been turned into cells.
pub struct ThreadCursor {
    track: Track,
    /// The name of the open region at each depth.
    names: [NameId; MAX_DEPTH],
    /// The path at each depth, for as many as have been open since it was found.
    paths: Vec<u32>,
    /// How many of the outer regions have stayed open since the last cell.
    kept: usize,
    last_path: u32,
    /// The end of the last cell.
    painted: u64,
    /// The time of the last event.
    last: u64,
    /// The time from which the next event makes a cell.
    edge: u64,
}

impl<'a> Downsampler<'a> {
    pub fn new(run: &'a Run, paths: &'a mut Paths) -> Self {
        Self {
            run,
            paths,
            lanes: Lanes::default(),
            width: 1,
            floor: 0,
            stacks: FxHashMap::default(),
        }
    }

    /// Adds the cells for the time `range_shown` of a chunk, at the resolution `width`.
    pub fn add_chunk(
        &mut self,
        chunk: &IndexedChunk,
        range_shown: TimeRange,
        width: u64,
    ) -> Result<()> {
        self.width = width.max(1);
        self.floor = chunk.start.0.max(range_shown.from.0);
        self.run.replay_chunk(chunk, range_shown, self)
    }

    fn add(&mut self, lane: (Track, usize), cell: Cell) {
        cells::add(self.lanes.entry(lane).or_default(), cell, self.width);
    }

    /// Makes the cells up to `time`, until which the thread has been `depth` regions deep.
    #[inline(never)]
    fn make_cells(&mut self, cursor: &mut ThreadCursor, depth: usize, time: u64) {
        if time <= self.floor || depth == 0 {
            cursor.painted = time.max(self.floor);
            cursor.edge = 0;
            cursor.kept = if time <= self.floor { depth + 1 } else { 0 };
            return;
        }
        let (last, lane) = (cursor.last.max(cursor.painted), (cursor.track, 0));
        let is_wide = time - last >= self.width;
        if is_wide && cursor.painted < last {
            self.add(
                lane,
                Cell::of_path([cursor.painted, last], cursor.last_path, cursor.kept),
            );
            cursor.painted = last;
        }
        cursor.paths.truncate(cursor.kept);
        for name in &cursor.names[cursor.paths.len()..depth.min(MAX_DEPTH)] {
            cursor.paths.push(
                self.paths
                    .child(cursor.paths.last().copied().unwrap_or(0), *name),
            );
        }
        cursor.last_path = cursor.paths.last().copied().unwrap_or(0);
        self.add(
            lane,
            Cell::of_path([cursor.painted, time], cursor.last_path, cursor.kept),
        );
        // What follows a wide cell shows, however short it is.
        cursor.edge = if is_wide {
            0
        } else {
            (time / self.width + 1) * self.width
        };
        cursor.painted = time;
        cursor.kept = depth;
    }

    fn path_of(&mut self, stack: Stack) -> u32 {
        if self.stacks.len() > 1 << 18 {
            self.stacks.clear();
        }
        *self.stacks.entry(stack).or_insert_with(|| {
            let mut names =
                Vec::from_iter(self.run.stacks.frames_of(stack).map(|frame| frame.function));
            // A folded track shows the innermost frame, so that one stays.
            if names.len() > MAX_DEPTH {
                names.drain(1..=names.len() - MAX_DEPTH);
            }
            names
                .into_iter()
                .rev()
                .fold(0, |path, name| self.paths.child(path, name))
        })
    }
}

impl Observer for Downsampler<'_> {
    fn sample(&mut self, sample: &Sample) {
        let cell = Cell::of_path(
            times_of(sample, self.run),
            self.path_of(sample.stack),
            MAX_DEPTH,
        );
        self.add((Track::Samples(sample.thread), 0), cell);
    }

    fn span(&mut self, span: &StateSpan) {
        let path = self.paths.child(0, name_of_state(span.state, self.run));
        self.add(
            (Track::Place(SliceTrack::States(span.thread)), 0),
            Cell::of_path([span.start.0, span.end.0], path, 1),
        );
    }

    fn reading(&mut self, reading: &Reading) {
        let cell = Cell {
            start: reading.time.0,
            end: reading.time.0,
            mark: Mark::Level {
                min: reading.value as f32,
                max: reading.value as f32,
                last: reading.value as f32,
            },
        };
        self.add((Track::Counter(reading.counter, reading.owner), 0), cell);
    }
}

impl Visitor for Downsampler<'_> {
    type Thread = Box<ThreadCursor>;
    /// The region's depth, from one.
    type Frame = u32;

    fn thread(&mut self, id: ThreadId) -> Box<ThreadCursor> {
        Box::new(ThreadCursor {
            track: Track::Regions(id),
            names: [NameId(0); MAX_DEPTH],
            paths: Vec::new(),
            kept: 0,
            last_path: 0,
            painted: 0,
            last: 0,
            edge: 0,
        })
    }

    #[inline(always)]
    fn enter(
        &mut self,
        cursor: &mut Box<ThreadCursor>,
        depth: u32,
        name: NameId,
        Nanos(time): Nanos,
        _: bool,
    ) -> u32 {
        if time >= cursor.edge || depth == 0 {
            self.make_cells(cursor, depth as usize, time);
        }
        if let Some(own) = cursor.names.get_mut(depth as usize) {
            *own = name;
        }
        cursor.last = time;
        depth + 1
    }

    #[inline(always)]
    fn exit(&mut self, cursor: &mut Box<ThreadCursor>, parent: u32, depth: u32, region: Region) {
        let is_due = match region.ending {
            Ending::Suspended => region.end.0 > cursor.painted,
            _ => region.end.0 >= cursor.edge || parent == 0,
        };
        if is_due {
            self.make_cells(cursor, depth as usize, region.end.0);
        }
        cursor.last = region.end.0;
        cursor.kept = cursor.kept.min(parent as usize);
    }

    fn gpu(&mut self, process: ProcessId, event: &GpuEvent) {
        let cell = Cell::of_path(
            [event.start.0, event.end.0],
            self.paths.child(0, event.name),
            0,
        );
        self.add(Track::of(process, event, self.run), cell);
    }
}
