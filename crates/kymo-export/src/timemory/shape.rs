//! The choices that rocprofiler-systems offers for a profile, and the merging of rows that they take.

use kymo_analysis::{PathNode, ThreadPaths};
use kymo_store::{NameId, Run, ThreadId};
use rustc_hash::FxHashMap;

/// How a profile's rows are arranged and written.
#[derive(Clone, Copy)]
pub struct TimemoryOptions {
    /// Whether all rows are at depth 0, one for each name.
    pub is_flat: bool,
    /// Whether equal paths of different threads are one row.
    pub merges_threads: bool,
    /// The same for processes.
    pub merges_processes: bool,
    /// Deeper rows are left out.
    pub max_depth: usize,
    /// The characters of a label in a table.
    pub max_label: usize,
    /// Those of a figure in a table.
    pub decimals: usize,
    /// Its name, and its nanoseconds.
    pub time_unit: (&'static str, u64),
    /// Its name, and its bytes.
    pub memory_unit: (&'static str, u64),
    /// Whether the JSON has its flat part.
    pub has_rows: bool,
    /// Whether it has its nested part.
    pub has_tree: bool,
}

impl Default for TimemoryOptions {
    fn default() -> Self {
        Self {
            is_flat: false,
            merges_threads: false,
            merges_processes: false,
            max_depth: usize::MAX,
            max_label: 120,
            decimals: 6,
            time_unit: ("sec", 1_000_000_000),
            memory_unit: ("MB", 1_000_000),
            has_rows: true,
            has_tree: true,
        }
    }
}

impl TimemoryOptions {
    /// Names that read the same become one too, as rows are told apart by their text.
    pub(super) fn merged(&self, paths: &ThreadPaths, run: &Run) -> ThreadPaths {
        let ranks = if self.merges_processes {
            1
        } else {
            paths.roots.len()
        };
        let (mut merged, mut names) = (Growing::new(ranks), FxHashMap::default());
        for process in 0..paths.roots.len() {
            let (rank, mut above) = (process % ranks, Vec::new());
            for (node, depth) in paths
                .depth_first(process)
                .filter(|it| it.1 <= self.max_depth)
            {
                above.truncate(depth);
                let name = node.name.map(|id| *names.entry(run.text(id)).or_insert(id));
                let parent = above.last().copied().filter(|_| !self.is_flat);
                let thread = if self.merges_threads {
                    0
                } else {
                    node.thread.0
                };
                let id = merged.node(rank, ThreadId(thread), parent, name, node.stats.len());
                above.push(id);
                let into = &mut merged.paths.nodes[id];
                into.calls += node.calls;
                let pairs = into.stats.iter_mut().zip(&node.stats);
                pairs.for_each(|(into, it)| into.merge(*it));
            }
        }
        merged.paths
    }
}

/// Paths, to which nodes are added as they are first asked for.
pub(super) struct Growing {
    pub paths: ThreadPaths,
    ids: FxHashMap<(usize, ThreadId, Option<usize>, Option<NameId>), usize>,
}

impl Growing {
    pub fn new(ranks: usize) -> Self {
        Self::beside(ThreadPaths {
            nodes: Vec::new(),
            roots: vec![Vec::new(); ranks],
        })
    }

    /// The nodes that `paths` has are never found again.
    pub fn beside(paths: ThreadPaths) -> Self {
        Self {
            paths,
            ids: FxHashMap::default(),
        }
    }

    pub fn has(&self, rank: usize, thread: ThreadId, parent: Option<usize>, name: NameId) -> bool {
        self.ids.contains_key(&(rank, thread, parent, Some(name)))
    }

    pub fn node(
        &mut self,
        rank: usize,
        thread: ThreadId,
        parent: Option<usize>,
        name: Option<NameId>,
        metrics: usize,
    ) -> usize {
        *self
            .ids
            .entry((rank, thread, parent, name))
            .or_insert_with(|| {
                let ThreadPaths { nodes, roots } = &mut self.paths;
                let (id, stats) = (nodes.len(), vec![Default::default(); metrics]);
                nodes.push(PathNode {
                    name,
                    thread,
                    children: Vec::new(),
                    calls: 0,
                    stats,
                });
                parent
                    .map_or(&mut roots[rank], |it| &mut nodes[it].children)
                    .push(id);
                id
            })
    }
}

/// What stands for one percent in a figure.
pub const PERCENT: u64 = 1_000_000_000;
