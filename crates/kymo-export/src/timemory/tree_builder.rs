//! Builds the tree of call paths for a timemory profile, with one node for each thread and path.

use kymo_analysis::{PathNode, ThreadPaths};
use kymo_store::{NameId, ThreadId};
use rustc_hash::FxHashMap;

/// A tree of call paths, to which nodes are added as they are first asked for.
pub(super) struct TreeBuilder {
    pub paths: ThreadPaths,
    /// The index of each added node, by its rank, thread, parent and name.
    ids: FxHashMap<(usize, ThreadId, Option<usize>, Option<NameId>), usize>,
}

impl TreeBuilder {
    pub fn new(ranks: usize) -> Self {
        Self::beside(ThreadPaths {
            nodes: Vec::new(),
            roots: vec![Vec::new(); ranks],
        })
    }

    /// Adds to an existing tree. New nodes are never merged with those that it has.
    pub fn beside(paths: ThreadPaths) -> Self {
        Self {
            paths,
            ids: FxHashMap::default(),
        }
    }

    pub fn has(&self, rank: usize, thread: ThreadId, parent: Option<usize>, name: NameId) -> bool {
        self.ids.contains_key(&(rank, thread, parent, Some(name)))
    }

    /// The index of a node, which is added with empty statistics for `metrics` metrics if it is
    /// new.
    pub fn node(
        &mut self,
        rank: usize,
        thread: ThreadId,
        parent: Option<usize>,
        name: Option<NameId>,
        metrics: usize,
    ) -> usize {
        let ThreadPaths { nodes, roots } = &mut self.paths;
        *self
            .ids
            .entry((rank, thread, parent, name))
            .or_insert_with(|| {
                let id = nodes.len();
                nodes.push(PathNode {
                    name,
                    thread,
                    children: Vec::new(),
                    calls: 0,
                    stats: vec![Default::default(); metrics],
                });
                match parent {
                    Some(parent) => nodes[parent].children.push(id),
                    None => roots[rank].push(id),
                }
                id
            })
    }
}
