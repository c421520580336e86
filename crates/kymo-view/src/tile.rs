//! Makes a *tile*: the slices that some tracks of the timeline show in a range of time, no finer
//! than a column of pixels.
//!
//! Tracks with few events in sight are drawn from the run's own chunks, as far as a budget allows.
//! The others are drawn from the coarse cells of the index.

use std::collections::{BTreeMap, BTreeSet};

use kymo_store::{ChunkContent, NameId, Nanos, Result, Run, TimeRange};
use serde::Serialize;

use crate::Index;
use crate::cells::{Cell, Mark, Paths, coarsened};
use crate::downsampler::{Downsampler, Lanes};
use crate::index::since;
use crate::tracks::describe;

/// The most bytes of events that one tile decodes.
const BUDGET: u64 = 8 << 20;
/// What opening a chunk costs, in the same terms.
const OPENING: u64 = 8 << 10;
/// Twice the usual time between two readings of a counter.
const OBSERVATION_MARGIN: Nanos = Nanos::from_millis(200);

/// One box of the timeline: its start, its end, its name, and how many percent of it events cover.
/// The page gets it as an array.
type Slice = (i64, i64, NameId, u8);

/// What one track shows.
#[derive(Default, Serialize)]
pub struct Drawing {
    pub rows: Vec<Vec<Slice>>,
    /// For a counter: a time, and the lowest, highest and last value from then on.
    levels: Vec<(i64, f32, f32, f32)>,
}

/// The drawings of some tracks, by their positions, with the text and the category of each name in
/// them.
#[derive(Serialize)]
pub struct Tile<'a> {
    pub tracks: BTreeMap<usize, Drawing>,
    names: BTreeMap<NameId, [&'a str; 2]>,
}

impl Index {
    /// Makes the tile for a time `range` that is `columns` pixels wide. Each of `tracks` is a
    /// position, and how many rows are wanted of it. With none, it gets one row, with the innermost
    /// frames.
    pub(crate) fn tile<'a>(
        &mut self,
        run: &'a Run,
        tracks: &[(usize, usize)],
        range: TimeRange,
        columns: u64,
    ) -> Result<Tile<'a>> {
        let width = (range.to.saturating_sub(range.from).0 / columns.max(1)).clamp(1, 1 << 56);
        let range = self.widened(range, Nanos::ZERO);
        let (mut fine_lanes, decoded) = self.decode_within_budget(run, tracks, range, width)?;
        let mut drawings = BTreeMap::new();
        for &(position, rows) in tracks {
            let Some(entry) = self.entries.get(position) else {
                continue;
            };
            let mut drawing = Drawing::default();
            for (row, coarse) in entry.lanes.iter().enumerate().take(rows.max(1)) {
                let is_counter = coarse
                    .first()
                    .is_some_and(|cell| matches!(cell.mark, Mark::Level { .. }));
                let first_from = |time: Nanos| coarse.partition_point(|cell| cell.start < time.0);
                let mut cells;
                if decoded.contains(&entry.content) {
                    cells = fine_lanes.remove(&(entry.track, row)).unwrap_or_default();
                    // A counter may have stood still since long before the range.
                    if is_counter {
                        let read_from = self.range_to_read(entry.content, range).from;
                        cells.extend(coarse[..first_from(read_from)].last());
                    }
                    cells.sort_by_key(|cell| cell.start);
                } else {
                    let after = first_from(range.to);
                    let first = first_from(range.from).saturating_sub(1).min(after);
                    cells = coarsened(&coarse[first..after], width);
                }
                cells.retain(|cell| {
                    cell.start < range.to.0 && (is_counter || cell.end >= range.from.0)
                });
                let layout = Layout {
                    drawing: &mut drawing,
                    run,
                    width,
                    rows,
                    open: Vec::new(),
                    crowded: Vec::new(),
                };
                layout.add_all(&cells, row, &self.paths);
            }
            drawings.insert(position, drawing);
        }
        let mut names = BTreeMap::new();
        for &(_, _, name, _) in drawings
            .values()
            .flat_map(|drawing| &drawing.rows)
            .flatten()
        {
            names.entry(name).or_insert_with(|| describe(name, run));
        }
        Ok(Tile {
            tracks: drawings,
            names,
        })
    }

    /// `range` with a margin at each end, within the time that may be shown.
    fn widened(&self, range: TimeRange, margin: Nanos) -> TimeRange {
        let [first, last] = self.range_shown.map(Nanos);
        TimeRange {
            from: range.from.saturating_sub(margin).max(first),
            to: range.to.saturating_add(margin).min(last),
        }
    }

    /// The time whose events can show in `range`. A sample is drawn before its time, and a
    /// counter's level holds from the reading before.
    fn range_to_read(&self, content: ChunkContent, range: TimeRange) -> TimeRange {
        match content {
            ChunkContent::Observations(_) => self.widened(range, OBSERVATION_MARGIN),
            _ => range,
        }
    }

    /// Makes cells from the run's own events, for the cheapest tracks first. Returns the cells, and
    /// the kinds of chunk that the budget has allowed.
    fn decode_within_budget(
        &mut self,
        run: &Run,
        tracks: &[(usize, usize)],
        range: TimeRange,
        width: u64,
    ) -> Result<(Lanes, BTreeSet<ChunkContent>)> {
        let entries = tracks
            .iter()
            .filter_map(|(position, _)| self.entries.get(*position));
        let mut in_sight = Vec::new();
        for content in BTreeSet::from_iter(entries.map(|entry| entry.content)) {
            let to_read = self.range_to_read(content, range);
            let all = self.chunks.get(&content).into_iter().flatten();
            let chunks = Vec::from_iter(
                all.filter(|chunk| chunk.end >= to_read.from && chunk.start < to_read.to),
            );
            let cost: u64 = chunks.iter().map(|chunk| chunk.bytes() + OPENING).sum();
            in_sight.push((cost, content, to_read, chunks));
        }
        in_sight.sort_by_key(|(cost, ..)| *cost);
        let mut downsampler = Downsampler::new(run, &mut self.paths);
        let mut spent = 0;
        let mut decoded = BTreeSet::new();
        for (cost, content, to_read, chunks) in in_sight {
            spent += cost;
            if spent > BUDGET {
                break;
            }
            for chunk in chunks {
                downsampler.add_chunk(chunk, to_read, width)?;
            }
            decoded.insert(content);
        }
        Ok((downsampler.lanes, decoded))
    }
}

struct OpenSlice {
    name: NameId,
    start: u64,
    /// The nanoseconds of it that events cover.
    busy: f32,
}

/// Turns the cells of one row into slices, with a row of slices for each depth of their call paths.
struct Layout<'a> {
    drawing: &'a mut Drawing,
    run: &'a Run,
    width: u64,
    rows: usize,
    /// The slices that the next cell may prolong, the outermost first.
    open: Vec<OpenSlice>,
    /// Whether the last slice of each row stands for narrow ones.
    crowded: Vec<bool>,
}

impl Layout<'_> {
    fn add_all(mut self, cells: &[Cell], first_row: usize, paths: &Paths) {
        let (mut names, mut end) = (Vec::new(), 0);
        for cell in cells {
            let (path, kept, busy) = match cell.mark {
                Mark::Path { path, kept, busy } => (path, kept, busy),
                Mark::Level { min, max, last } => {
                    self.drawing
                        .levels
                        .push((since(cell.start, self.run), min, max, last));
                    continue;
                }
            };
            paths.spell(path, &mut names);
            match self.rows {
                0 => drop(names.drain(..names.len().saturating_sub(1))),
                rows => names.truncate(rows - first_row),
            }
            // Samples do not come exactly one period apart.
            let slack = if usize::from(kept) == crate::cells::MAX_DEPTH {
                (cell.end - cell.start) / 2
            } else {
                0
            };
            let follows = cell.start <= end + self.width.max(slack);
            let same = self
                .open
                .iter()
                .zip(&names)
                .take_while(|(open, name)| open.name == **name)
                .count();
            self.close(
                if follows { same.min(kept.into()) } else { 0 },
                first_row,
                end,
            );
            let start = if slack > 0 {
                cell.start.max(end).min(cell.end)
            } else {
                cell.start
            };
            for &name in &names[self.open.len()..] {
                self.open.push(OpenSlice {
                    name,
                    start,
                    busy: 0.0,
                });
            }
            for open in &mut self.open {
                open.busy += busy;
            }
            end = cell.end;
        }
        self.close(0, first_row, end);
    }

    /// Ends the open slices from `depth` on. Narrow neighbours of one name become one slice.
    fn close(&mut self, depth: usize, first_row: usize, end: u64) {
        let count = self.drawing.rows.len().max(first_row + self.open.len());
        self.drawing.rows.resize(count, Vec::new());
        self.crowded.resize(count, false);
        for (row, OpenSlice { name, start, busy }) in
            (first_row + depth..).zip(self.open.drain(depth..))
        {
            let length = end.saturating_sub(start);
            let is_narrow = length < 2 * self.width;
            let cover = (100.0 * (busy + 1.0) / (length + 1) as f32).min(100.0) as u8;
            let (start, end) = (since(start, self.run), since(end.max(start), self.run));
            let is_crowded = std::mem::replace(&mut self.crowded[row], is_narrow) && is_narrow;
            match self.drawing.rows[row].last_mut() {
                Some((_, last_end, last_name, last_cover))
                    if is_crowded
                        && *last_name == name
                        && start - *last_end < self.width as i64
                        && last_cover.abs_diff(cover) < 25 =>
                {
                    *last_end = end.max(*last_end);
                }
                _ => self.drawing.rows[row].push((start, end, name, cover)),
            }
        }
    }
}
