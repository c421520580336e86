//! *Cells*, which are what one row of a timeline shows at a given resolution.
//!
//! A cell is a stretch of time in one call path, or the range of a counter's values. Events that
//! are narrower than the resolution are merged, so a row has only a few cells for each column of
//! pixels.

use kymo_store::NameId;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

/// Deeper frames are not drawn.
pub const MAX_DEPTH: usize = 128;
/// After this many call paths, a new one is drawn as its caller.
const MAX_PATHS: usize = 1 << 20;

/// One event, one stretch of time in a call path, or several narrow ones.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Cell {
    pub start: u64,
    pub end: u64,
    pub mark: Mark,
}

/// What a cell shows.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Mark {
    Path {
        /// The call path's number in [`Paths`].
        path: u32,
        /// How many of its outer frames may be the same calls as in the cell before.
        kept: u8,
        /// The nanoseconds of the cell that events cover.
        busy: f32,
    },
    /// The values that a counter has had.
    Level { min: f32, max: f32, last: f32 },
}

impl Cell {
    pub fn of_path([start, end]: [u64; 2], path: u32, kept: usize) -> Self {
        Self {
            start,
            end,
            mark: Mark::Path {
                path,
                kept: kept.min(MAX_DEPTH) as u8,
                busy: (end - start) as f32,
            },
        }
    }
}

/// Adds `cell` to the cells of a row. Cells that are narrower than `width` and start in the same
/// bin of that width become one, which shows what is in the bin's middle.
pub fn add(lane: &mut Vec<Cell>, cell: Cell, width: u64) {
    let is_narrow = |cell: &Cell| cell.end - cell.start < width;
    let bin = cell.start - cell.start % width;
    let Some(last) = lane.last_mut().filter(|last| {
        (bin..=cell.start).contains(&last.start) && is_narrow(last) && is_narrow(&cell)
    }) else {
        return lane.push(cell);
    };
    last.end = last.end.max(cell.end);
    match (&mut last.mark, cell.mark) {
        (
            Mark::Path { path, kept, busy },
            Mark::Path {
                path: later,
                kept: still,
                busy: more,
            },
        ) => {
            *kept = still.min(*kept);
            *busy += more;
            if cell.start - bin <= width / 2 {
                *path = later;
            }
        }
        (
            Mark::Level { min, max, last },
            Mark::Level {
                min: low,
                max: high,
                last: latest,
            },
        ) => {
            *min = min.min(low);
            *max = max.max(high);
            *last = latest;
        }
        _ => {}
    }
}

/// Merges the cells of a row to the coarser resolution `width`.
pub fn coarsened(cells: &[Cell], width: u64) -> Vec<Cell> {
    let mut lane = Vec::new();
    for cell in cells {
        add(&mut lane, *cell, width);
    }
    lane
}

/// All call paths, by number. Zero is the empty one.
#[derive(Default, Serialize, Deserialize)]
pub struct Paths {
    /// The parent, the last name and the depth of each path from number one on.
    all: Vec<(u32, NameId, u8)>,
    #[serde(skip)]
    ids: FxHashMap<(u32, NameId), u32>,
}

impl Paths {
    pub fn depth(&self, path: u32) -> usize {
        path.checked_sub(1)
            .map_or(0, |index| self.all[index as usize].2.into())
    }

    /// The number of the path that is `parent` followed by `name`.
    pub fn child(&mut self, parent: u32, name: NameId) -> u32 {
        if self.ids.is_empty() {
            self.ids.extend(
                self.all
                    .iter()
                    .map(|(parent, name, _)| (*parent, *name))
                    .zip(1..),
            );
        }
        if let Some(known) = self.ids.get(&(parent, name)) {
            return *known;
        }
        let depth = self.depth(parent) + 1;
        if depth > MAX_DEPTH || self.all.len() >= MAX_PATHS && parent != 0 {
            return parent;
        }
        self.all.push((parent, name, depth as u8));
        *self
            .ids
            .entry((parent, name))
            .or_insert(self.all.len() as u32)
    }

    /// Puts a path's names into `names`, the outermost first.
    pub fn spell(&self, mut path: u32, names: &mut Vec<NameId>) {
        names.clear();
        while let Some((parent, name, _)) =
            path.checked_sub(1).map(|index| self.all[index as usize])
        {
            names.push(name);
            path = parent;
        }
        names.reverse();
    }
}
