//! Adds marked ranges, GPU calls and GPU work to a timemory profile. A run keeps those apart from
//! its regions, so they have no call path.

use kymo_analysis::ThreadPaths;
use kymo_store::{
    Category, GpuEvent, NameId, Nanos, Observer, ProcessId, Region, Result, Run, ThreadId, Visitor,
    Work,
};

use super::tree_builder::TreeBuilder;
use crate::ExportFilter;

/// Adds a row at depth 0 for each thread and name. Work counts for the thread that launched it.
pub fn add(paths: ThreadPaths, run: &Run, filter: &ExportFilter) -> Result<ThreadPaths> {
    let mut filtered = filter.around(Rows {
        run,
        tree: TreeBuilder::beside(paths),
    });
    // The check spares a program without such events a second pass over its regions.
    if run.names.iter().any(|name| has_own_stream(name.category)) {
        run.replay(filter.events, &mut filtered, &mut |_| ())?;
    }
    Ok(filtered.inner.tree.paths)
}

/// Whether events of this category may be stored apart from the threads' regions.
fn has_own_stream(category: Category) -> bool {
    use Category::*;
    !matches!(
        category,
        Host | Process | Symbol | Pthread | Mpi | OpenMp | Python | User
    )
}

struct Rows<'a> {
    run: &'a Run,
    tree: TreeBuilder,
}

impl Observer for Rows<'_> {}

impl Visitor for Rows<'_> {
    type Thread = ();
    type Frame = ();

    fn thread(&mut self, _: ThreadId) {}

    fn enter(&mut self, (): &mut (), (): (), _: NameId, _: Nanos, _: bool) {}

    fn exit(&mut self, (): &mut (), (): (), (): (), _: Region) {}

    fn gpu(&mut self, process: ProcessId, event: &GpuEvent) {
        let first = || {
            self.run
                .threads
                .iter()
                .position(|thread| thread.process == process)
                .map(ThreadId::from_index)
        };
        let Some(thread) = event.origin.thread.or_else(first) else {
            return;
        };
        let metrics = 1 + self.run.region_metrics.len();
        let id = self
            .tree
            .node(process.index(), thread, None, Some(event.name), metrics);
        let inner = if let Work::Range(range) = event.work {
            range.inner_ns.0
        } else {
            0
        };
        let node = &mut self.tree.paths.nodes[id];
        node.calls += 1;
        node.stats[0].inclusive.add(event.duration().0);
        node.stats[0]
            .exclusive
            .add(event.duration().0.saturating_sub(inner));
    }
}
