//! Finds the dummy nodes that a timemory profile needs for Hatchet, a Python library that reads it.
//!
//! Hatchet loads a tree only if each call path occurs for every thread, or in a profile without
//! threads for every rank. Dummy nodes stand in for those that are missing.

use std::collections::BTreeSet;

use kymo_store::NameId;
use rustc_hash::{FxHashMap, FxHashSet};

use super::TimemoryProfile;

/// A profile that needs more dummies would be too large for Hatchet anyway, and gets none.
const MAX_DUMMIES: usize = 500_000;

/// A call path, whichever thread took it.
#[derive(Default)]
pub struct Path {
    pub name: Option<NameId>,
    children: Vec<usize>,
}

/// All call paths of a profile, and which ranks and threads have each.
pub struct Dummies {
    /// The paths. The first, [`Self::TOP`], is the parent of the outermost calls.
    pub paths: Vec<Path>,
    /// The index of each path, by that of its parent and its last name.
    ids: FxHashMap<(usize, Option<NameId>), usize>,
    /// The path, the rank and the thread's number of each real node.
    present: FxHashSet<[usize; 3]>,
    threads: BTreeSet<usize>,
}

impl Dummies {
    pub const TOP: usize = 0;

    pub fn new(profile: &TimemoryProfile) -> Self {
        let mut dummies = Self {
            paths: vec![Path::default()],
            ids: FxHashMap::default(),
            present: FxHashSet::default(),
            threads: BTreeSet::new(),
        };
        let ranks = profile.ranks();
        let mut rows = FxHashSet::default();
        for rank in 0..ranks {
            let mut above = vec![Self::TOP];
            for (node, depth) in profile.paths.depth_first(rank) {
                let path = dummies.add(above[depth], node.name);
                let thread = profile.numbers[node.thread.index()];
                above.truncate(depth + 1);
                above.push(path);
                rows.insert([path, rank]);
                dummies.present.insert([path, rank, thread]);
                dummies.threads.insert(thread);
            }
        }
        let needed = if dummies.has_threads() {
            rows.len() * dummies.threads.len()
        } else {
            (dummies.paths.len() - 1) * ranks
        };
        if needed - dummies.present.len() > MAX_DUMMIES {
            dummies.threads.clear();
        }
        dummies
    }

    fn add(&mut self, parent: usize, name: Option<NameId>) -> usize {
        *self.ids.entry((parent, name)).or_insert_with(|| {
            let id = self.paths.len();
            self.paths.push(Path {
                name,
                children: Vec::new(),
            });
            self.paths[parent].children.push(id);
            id
        })
    }

    fn has_threads(&self) -> bool {
        self.threads.last().is_some_and(|last| *last > 0)
    }

    pub fn child(&self, parent: usize, name: Option<NameId>) -> usize {
        self.ids[&(parent, name)]
    }

    /// The first thread of `rank` that has `path`.
    fn owner(&self, path: usize, rank: usize) -> Option<usize> {
        self.threads
            .iter()
            .copied()
            .find(|thread| self.present.contains(&[path, rank, *thread]))
    }

    /// The path and the thread of each dummy under the node of `thread` for `path`. Of the nodes
    /// for one path, the first thread's gets them.
    pub fn under(&self, path: usize, rank: usize, thread: usize) -> Vec<[usize; 2]> {
        let is_chosen = self
            .owner(path, rank)
            .map_or(path == Self::TOP || !self.has_threads(), |owner| {
                owner == thread
            });
        let mut dummies = Vec::new();
        if !is_chosen {
            return dummies;
        }
        for &child in &self.paths[path].children {
            if self.has_threads() && self.owner(child, rank).is_none() {
                continue;
            }
            for &thread in &self.threads {
                if !self.present.contains(&[child, rank, thread]) {
                    dummies.push([child, thread]);
                }
            }
        }
        dummies
    }
}
