//! The slices of some tracks in a range of time, no finer than a column.

use std::collections::{BTreeMap, BTreeSet};

use kymo_store::*;
use serde::Serialize;

use crate::Index;
use crate::cells::{Cell, Mark, Paths, coarsened};
use crate::index::since;
use crate::painter::Painter;
use crate::tracks::describe;

/// The most events that one picture decodes, in bytes. Opening a piece costs as much as some more.
const BUDGET: u64 = 8 << 20;
const OPENING: u64 = 8 << 10;

/// A start, an end, a name, and how many percent of it are covered.
type Slice = (i64, i64, NameId, u8);

#[derive(Default, Serialize)]
pub struct Drawing {
    pub rows: Vec<Vec<Slice>>,
    /// A time, and the least, highest and last value from then on.
    levels: Vec<(i64, f32, f32, f32)>,
}

#[derive(Serialize)]
pub struct Picture<'a> {
    pub tracks: BTreeMap<usize, Drawing>,
    names: BTreeMap<NameId, [&'a str; 2]>,
}

impl Index {
    /// Each of `tracks` has a position, and how many rows are wanted of it. With none, it has
    /// one with the innermost frames.
    pub(crate) fn picture<'a>(
        &mut self,
        run: &'a Run,
        tracks: &[(usize, usize)],
        range: TimeRange,
        columns: u64,
    ) -> Result<Picture<'a>> {
        let width = (range.to.0.saturating_sub(range.from.0) / columns.max(1)).clamp(1, 1 << 56);
        let range = TimeRange {
            from: Nanos(range.from.0.max(self.window[0])),
            to: Nanos(range.to.0.min(self.window[1])),
        };
        // A sample is drawn before its time, and a counter's level holds from the reading before.
        let margin = |content: &ChunkContent| {
            if matches!(content, ChunkContent::Observations(_)) {
                200_000_000
            } else {
                0
            }
        };
        let around = |content: &ChunkContent| TimeRange {
            from: Nanos(
                range
                    .from
                    .0
                    .saturating_sub(margin(content))
                    .max(self.window[0]),
            ),
            to: Nanos(
                range
                    .to
                    .0
                    .saturating_add(margin(content))
                    .min(self.window[1]),
            ),
        };
        let contents = BTreeSet::from_iter(
            tracks
                .iter()
                .filter_map(|it| Some(self.entries.get(it.0)?.content)),
        );
        let mut in_sight = Vec::from_iter(contents.into_iter().map(|content| {
            let (
                all,
                TimeRange {
                    from: Nanos(from),
                    to: Nanos(to),
                },
            ) = (
                self.pieces.get(&content).into_iter().flatten(),
                around(&content),
            );
            let own = Vec::from_iter(all.filter(|it| it.end.0 >= from && it.start.0 < to));
            (
                own.iter().map(|it| it.bytes() + OPENING).sum::<u64>(),
                content,
                own,
            )
        }));
        in_sight.sort_by_key(|it| it.0);
        let (mut painter, mut left, mut decoded) =
            (Painter::new(run, &mut self.paths), BUDGET, BTreeSet::new());
        for (cost, content, pieces) in in_sight {
            let Some(rest) = left.checked_sub(cost) else {
                break;
            };
            pieces
                .into_iter()
                .try_for_each(|it| painter.paint(it, around(&content), width))?;
            decoded.insert(content);
            left = rest;
        }
        let (mut painted, mut drawings) = (painter.lanes, BTreeMap::new());
        for (entry, (id, rows)) in tracks
            .iter()
            .filter_map(|it| Some((self.entries.get(it.0)?, *it)))
        {
            let mut drawing = Drawing::default();
            for (row, coarse) in entry.lanes.iter().enumerate().take(rows.max(1)) {
                let is_counter = matches!(
                    coarse.first(),
                    Some(Cell {
                        mark: Mark::Level(_),
                        ..
                    })
                );
                let mut cells = if decoded.contains(&entry.content) {
                    let mut cells = painted.remove(&(entry.track, row)).unwrap_or_default();
                    // A counter may have stood still for long.
                    let earlier = coarse
                        [..coarse.partition_point(|it| it.start < around(&entry.content).from.0)]
                        .last();
                    cells.extend(earlier.filter(|_| is_counter));
                    cells.sort_by_key(|it| it.start);
                    cells
                } else {
                    let [first, after] = [range.from.0, range.to.0]
                        .map(|time| coarse.partition_point(|it| it.start < time));
                    coarsened(&coarse[first.saturating_sub(1).min(after)..after], width)
                };
                cells.retain(|it| it.start < range.to.0 && (is_counter || it.end >= range.from.0));
                Layout {
                    drawing: &mut drawing,
                    run,
                    width,
                    rows,
                    open: Vec::new(),
                    crowded: Vec::new(),
                }
                .add_all(&cells, row, &self.paths);
            }
            drawings.insert(id, drawing);
        }
        let used = drawings
            .values()
            .flat_map(|it| &it.rows)
            .flatten()
            .map(|it| it.2);
        let names = BTreeSet::from_iter(used)
            .into_iter()
            .map(|it| (it, describe(it, run)))
            .collect();
        Ok(Picture {
            tracks: drawings,
            names,
        })
    }
}

struct Layout<'a> {
    drawing: &'a mut Drawing,
    run: &'a Run,
    width: u64,
    rows: usize,
    /// The name, the start and the covered time of each slice that may go on.
    open: Vec<(NameId, u64, f32)>,
    /// By row, whether its last slice stands for narrow ones.
    crowded: Vec<bool>,
}

impl Layout<'_> {
    fn add_all(mut self, cells: &[Cell], first_row: usize, paths: &Paths) {
        let (mut names, mut end) = (Vec::new(), 0);
        for cell in cells {
            let (path, kept, busy) = match cell.mark {
                Mark::Path { path, kept, busy } => (path, kept, busy),
                Mark::Level([least, most, last]) => {
                    self.drawing
                        .levels
                        .push((since(cell.start, self.run), least, most, last));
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
                .take_while(|(open, name)| open.0 == **name)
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
            self.open
                .extend(names[self.open.len()..].iter().map(|it| (*it, start, 0.0)));
            self.open.iter_mut().for_each(|it| it.2 += busy);
            end = cell.end;
        }
        self.close(0, first_row, end);
    }

    /// Narrow neighbours of one name become one slice.
    fn close(&mut self, depth: usize, first_row: usize, end: u64) {
        let count = self.drawing.rows.len().max(first_row + self.open.len());
        self.drawing.rows.resize(count, Vec::new());
        self.crowded.resize(count, false);
        for (row, (name, start, busy)) in (first_row + depth..).zip(self.open.drain(depth..)) {
            let length = end.saturating_sub(start);
            let (is_narrow, cover) = (
                length < 2 * self.width,
                (100.0 * (busy + 1.0) / (length + 1) as f32).min(100.0) as u8,
            );
            let (start, end) = (since(start, self.run), since(end.max(start), self.run));
            let is_crowded = std::mem::replace(&mut self.crowded[row], is_narrow) && is_narrow;
            match self.drawing.rows[row].last_mut() {
                Some(last)
                    if is_crowded
                        && last.2 == name
                        && start - last.1 < self.width as i64
                        && last.3.abs_diff(cover) < 25 =>
                {
                    last.1 = last.1.max(end)
                }
                _ => self.drawing.rows[row].push((start, end, name, cover)),
            }
        }
    }
}
