//! What a track shows, no finer than a given width.

use kymo_store::NameId;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

/// Deeper frames are not drawn, nor are paths after so many.
pub const MAX_DEPTH: usize = 128;
const MAX_PATHS: usize = 1 << 20;

/// One event, one stay in a call path, or several narrow ones.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Cell {
    pub start: u64,
    pub end: u64,
    pub mark: Mark,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Mark {
    /// `kept` is how many of its frames may go on from the cell before, and `busy` the nanoseconds that are covered.
    Path { path: u32, kept: u8, busy: f32 },
    /// A counter's least, highest and last value.
    Level([f32; 3]),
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

/// Adds `cell` to `lane`. Narrow ones that start in one bin become one, which shows what is in its middle.
pub fn add(lane: &mut Vec<Cell>, cell: Cell, width: u64) {
    let is_narrow = |it: &Cell| it.end - it.start < width;
    let bin = cell.start - cell.start % width;
    let Some(last) = lane
        .last_mut()
        .filter(|it| (bin..=cell.start).contains(&it.start) && is_narrow(it) && is_narrow(&cell))
    else {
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
            (*kept, *busy) = (still.min(*kept), *busy + more);
            *path = if cell.start - bin <= width / 2 {
                later
            } else {
                *path
            };
        }
        (Mark::Level(own), Mark::Level([least, most, last])) => {
            *own = [own[0].min(least), own[1].max(most), last]
        }
        _ => {}
    }
}

/// `cells` at a greater width.
pub fn coarsened(cells: &[Cell], width: u64) -> Vec<Cell> {
    let mut lane = Vec::new();
    cells.iter().for_each(|it| add(&mut lane, *it, width));
    lane
}

/// Call paths by number. Zero is the empty one.
#[derive(Default, Serialize, Deserialize)]
pub struct Paths {
    /// The parent, the last name and the depth of each other.
    all: Vec<(u32, NameId, u8)>,
    #[serde(skip)]
    ids: FxHashMap<(u32, NameId), u32>,
}

impl Paths {
    pub fn depth(&self, path: u32) -> usize {
        path.checked_sub(1)
            .map_or(0, |it| self.all[it as usize].2.into())
    }

    pub fn child(&mut self, parent: u32, name: NameId) -> u32 {
        if self.ids.is_empty() {
            self.ids
                .extend(self.all.iter().map(|it| (it.0, it.1)).zip(1..));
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

    /// The outermost first.
    pub fn spell(&self, mut path: u32, names: &mut Vec<NameId>) {
        names.clear();
        while let Some((parent, name, _)) = path.checked_sub(1).map(|it| self.all[it as usize]) {
            names.push(name);
            path = parent;
        }
        names.reverse();
    }
}
