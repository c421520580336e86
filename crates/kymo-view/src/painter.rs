//! Turns the events of pieces into cells.

use kymo_analysis::timeline::SliceTrack;
use kymo_store::*;
use rustc_hash::FxHashMap;

use crate::cells::{self, Cell, MAX_DEPTH, Mark, Paths};
use crate::tracks::{Track, name_of_state, times_of};

/// By track and row.
pub type Lanes = FxHashMap<(Track, usize), Vec<Cell>>;

pub struct Painter<'a> {
    run: &'a Run,
    paths: &'a mut Paths,
    pub lanes: Lanes,
    width: u64,
    /// Where the piece comes into sight.
    floor: u64,
    /// The path of each of the run's stacks, once it has been needed.
    stacks: FxHashMap<Stack, u32>,
}

/// A thread's regions. Only a stay that reaches into a new bin is looked at.
pub struct Brush {
    track: Track,
    names: [NameId; MAX_DEPTH],
    /// The path at each depth, for as many as have been open since it was found.
    paths: Vec<u32>,
    kept: usize,
    last_path: u32,
    /// The end of the last cell, the time of the last event, and that from which the next is looked at.
    painted: u64,
    last: u64,
    edge: u64,
}

impl<'a> Painter<'a> {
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

    pub fn paint(&mut self, piece: &IndexedChunk, window: TimeRange, width: u64) -> Result<()> {
        (self.width, self.floor) = (width.max(1), piece.start.0.max(window.from.0));
        self.run.replay_piece(piece, window, self)
    }

    fn add(&mut self, lane: (Track, usize), cell: Cell) {
        cells::add(self.lanes.entry(lane).or_default(), cell, self.width);
    }

    /// The thread has been `depth` deep until `time`.
    #[inline(never)]
    fn look(&mut self, brush: &mut Brush, depth: usize, time: u64) {
        if time <= self.floor || depth == 0 {
            (brush.painted, brush.edge) = (time.max(self.floor), 0);
            brush.kept = if time <= self.floor { depth + 1 } else { 0 };
            return;
        }
        let (last, lane) = (brush.last.max(brush.painted), (brush.track, 0));
        let is_wide = time - last >= self.width;
        if is_wide && brush.painted < last {
            self.add(
                lane,
                Cell::of_path([brush.painted, last], brush.last_path, brush.kept),
            );
            brush.painted = last;
        }
        brush.paths.truncate(brush.kept);
        for name in &brush.names[brush.paths.len()..depth.min(MAX_DEPTH)] {
            brush.paths.push(
                self.paths
                    .child(brush.paths.last().copied().unwrap_or(0), *name),
            );
        }
        brush.last_path = brush.paths.last().copied().unwrap_or(0);
        self.add(
            lane,
            Cell::of_path([brush.painted, time], brush.last_path, brush.kept),
        );
        // What follows a wide stay shows, however short it is.
        brush.edge = if is_wide {
            0
        } else {
            (time / self.width + 1) * self.width
        };
        (brush.painted, brush.kept) = (time, depth);
    }

    fn path_of(&mut self, stack: Stack) -> u32 {
        if self.stacks.len() > 1 << 18 {
            self.stacks.clear();
        }
        *self.stacks.entry(stack).or_insert_with(|| {
            let mut names = Vec::from_iter(self.run.stacks.frames_of(stack).map(|it| it.function));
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

impl Observer for Painter<'_> {
    fn sample(&mut self, it: &Sample) {
        let cell = Cell::of_path(times_of(it, self.run), self.path_of(it.stack), MAX_DEPTH);
        self.add((Track::Samples(it.thread), 0), cell);
    }

    fn span(&mut self, it: &StateSpan) {
        let path = self.paths.child(0, name_of_state(it.state, self.run));
        self.add(
            (Track::Place(SliceTrack::States(it.thread)), 0),
            Cell::of_path([it.start.0, it.end.0], path, 1),
        );
    }

    fn reading(&mut self, it: &Reading) {
        let cell = Cell {
            start: it.time.0,
            end: it.time.0,
            mark: Mark::Level([it.value as f32; 3]),
        };
        self.add((Track::Counter(it.counter, it.owner), 0), cell);
    }
}

impl Visitor for Painter<'_> {
    type Thread = Box<Brush>;
    /// Its depth, from one.
    type Frame = u32;

    fn thread(&mut self, id: ThreadId) -> Box<Brush> {
        let (track, names, paths) = (Track::Regions(id), [NameId(0); MAX_DEPTH], Vec::new());
        Box::new(Brush {
            track,
            names,
            paths,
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
        brush: &mut Box<Brush>,
        depth: u32,
        name: NameId,
        Nanos(time): Nanos,
        _: bool,
    ) -> u32 {
        if time >= brush.edge || depth == 0 {
            self.look(brush, depth as usize, time);
        }
        if let Some(own) = brush.names.get_mut(depth as usize) {
            *own = name;
        }
        brush.last = time;
        depth + 1
    }

    #[inline(always)]
    fn exit(&mut self, brush: &mut Box<Brush>, parent: u32, depth: u32, it: Region) {
        let is_due = match it.ending {
            Ending::Suspended => it.end.0 > brush.painted,
            _ => it.end.0 >= brush.edge || parent == 0,
        };
        if is_due {
            self.look(brush, depth as usize, it.end.0);
        }
        (brush.last, brush.kept) = (it.end.0, brush.kept.min(parent as usize));
    }

    fn gpu(&mut self, process: ProcessId, it: &GpuEvent) {
        let cell = Cell::of_path([it.start.0, it.end.0], self.paths.child(0, it.name), 0);
        self.add(Track::of(process, it, self.run), cell);
    }
}
