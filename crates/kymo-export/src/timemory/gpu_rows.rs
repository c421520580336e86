//! Rows for marked ranges, GPU calls and GPU work. A run does not nest those in its regions.

use kymo_analysis::ThreadPaths;
use kymo_store::*;

use super::shape::Growing;
use crate::ExportFilter;

/// Adds one at depth 0 for each thread and name. Work counts for the thread that launched it.
pub fn add(paths: ThreadPaths, run: &Run, sieve: &ExportFilter) -> Result<ThreadPaths> {
    let mut sifted = sieve.around(Rows {
        run,
        tree: Growing::beside(paths),
    });
    // That spares a second pass over the regions of a program without any.
    if run.names.iter().any(|it| has_own_stream(it.category)) {
        run.replay(sieve.events, &mut sifted, &mut |_| ())?;
    }
    Ok(sifted.inner.tree.paths)
}

fn has_own_stream(category: Category) -> bool {
    use Category::*;
    !matches!(
        category,
        Host | Process | Symbol | Pthread | Mpi | OpenMp | Python | User
    )
}

struct Rows<'a> {
    run: &'a Run,
    tree: Growing,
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
                .position(|it| it.process == process)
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
