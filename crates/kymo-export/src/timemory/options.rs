//! The choices that rocprofiler-systems offers for a profile, and the merging of rows that they
//! take.

use kymo_analysis::ThreadPaths;
use kymo_store::{Run, ThreadId};
use rustc_hash::FxHashMap;

use super::tree_builder::TreeBuilder;

/// How a profile's rows are arranged and written.
#[derive(Clone, Copy)]
pub struct TimemoryOptions {
    /// Whether all rows are at depth 0, one for each name.
    pub is_flat: bool,
    /// Whether equal paths of different threads are one row.
    pub merges_threads: bool,
    /// Whether equal paths of different processes are one row.
    pub merges_processes: bool,
    /// Deeper rows are left out.
    pub max_depth: usize,
    /// The most characters of a label in a table.
    pub max_label: usize,
    /// The decimal places of a figure in a table.
    pub decimals: usize,
    /// The name of the unit of time, and its length in nanoseconds.
    pub time_unit: (&'static str, u64),
    /// The name of the unit of memory, and its size in bytes.
    pub memory_unit: (&'static str, u64),
    /// Whether the JSON has its flat part.
    pub has_rows: bool,
    /// Whether the JSON has its nested part.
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
    /// Merges the rows that these options make equal. Names that read the same become one too, as
    /// readers tell rows apart by their text.
    pub(super) fn merged(&self, paths: &ThreadPaths, run: &Run) -> ThreadPaths {
        let ranks = if self.merges_processes {
            1
        } else {
            paths.roots.len()
        };
        let (mut merged, mut names) = (TreeBuilder::new(ranks), FxHashMap::default());
        for process in 0..paths.roots.len() {
            let (rank, mut above) = (process % ranks, Vec::new());
            for (node, depth) in paths
                .depth_first(process)
                .filter(|(_, depth)| *depth <= self.max_depth)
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
                for (sum, statistics) in into.stats.iter_mut().zip(&node.stats) {
                    sum.merge(*statistics);
                }
            }
        }
        merged.paths
    }
}

/// The integer that stands for one percent, as statistics hold only integers.
pub const PERCENT: u64 = 1_000_000_000;
