//! Hatchet loads a tree only if each call path occurs for every thread, or without threads for
//! every rank. Dummy nodes stand in for those that are missing.

use std::collections::BTreeSet;

use kymo_store::NameId;
use rustc_hash::{FxHashMap, FxHashSet};

use super::TimemoryProfile;

/// With more, the file would be too large for Hatchet anyway, and gets none.
const MAX_DUMMIES: usize = 500_000;

/// A call path, whichever thread took it.
#[derive(Default)]
pub struct Path {
    pub name: Option<NameId>,
    children: Vec<usize>,
}

pub struct Filling {
    /// The first stands for the top.
    pub paths: Vec<Path>,
    ids: FxHashMap<(usize, Option<NameId>), usize>,
    /// Path, rank and thread number.
    present: FxHashSet<[usize; 3]>,
    threads: BTreeSet<usize>,
}

impl Filling {
    pub const TOP: usize = 0;

    pub fn new(profile: &TimemoryProfile) -> Self {
        let (ids, present, threads) = Default::default();
        let (mut it, ranks) = (
            Self {
                paths: vec![Path::default()],
                ids,
                present,
                threads,
            },
            profile.ranks(),
        );
        let mut rows = FxHashSet::default();
        for rank in 0..ranks {
            let mut above = vec![Self::TOP];
            for (node, depth) in profile.paths.depth_first(rank) {
                let (path, thread) = (
                    it.add(above[depth], node.name),
                    profile.numbers[node.thread.index()],
                );
                above.truncate(depth + 1);
                above.push(path);
                rows.insert([path, rank]);
                it.present.insert([path, rank, thread]);
                it.threads.insert(thread);
            }
        }
        let needed = if it.has_threads() {
            rows.len() * it.threads.len()
        } else {
            (it.paths.len() - 1) * ranks
        };
        if needed - it.present.len() > MAX_DUMMIES {
            it.threads.clear();
        }
        it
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
            .map_or(path == Self::TOP || !self.has_threads(), |it| it == thread);
        let children = self.paths[path]
            .children
            .iter()
            .copied()
            .filter(|_| is_chosen);
        let needed =
            children.filter(|child| !self.has_threads() || self.owner(*child, rank).is_some());
        let all = needed.flat_map(|child| self.threads.iter().map(move |thread| [child, *thread]));
        all.filter(|[child, thread]| !self.present.contains(&[*child, rank, *thread]))
            .collect()
    }
}
