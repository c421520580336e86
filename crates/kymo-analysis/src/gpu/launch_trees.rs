//! The time of kernels and copies, under the ranges and the stacks that launched them.

use kymo_store::{GpuEvent, NameId, Run};

use crate::{CallTree, MAX_PATHS, Recursion, StackTree};

/// The ranges of its launch, then those in which it was captured, then its own name.
pub fn range_path(event: &GpuEvent, run: &Run) -> Vec<NameId> {
    let ranges = [
        event.origin.node.and_then(|it| it.range),
        event.origin.range,
    ];
    let mut path = vec![event.name];
    path.extend(ranges.into_iter().flat_map(|id| run.range_names(id)));
    path.reverse();
    path
}

pub struct GpuTrees<'a> {
    run: &'a Run,
    by_range: StackTree<'a>,
    by_stack: StackTree<'a>,
}

impl<'a> GpuTrees<'a> {
    pub fn new(run: &'a Run) -> Self {
        let [by_range, by_stack] =
            [(); 2].map(|()| StackTree::new(&run.stacks, Recursion::Merged, MAX_PATHS));
        Self {
            run,
            by_range,
            by_stack,
        }
    }

    pub fn add(&mut self, event: &GpuEvent) {
        if event.stream().is_none() {
            return;
        }
        if event
            .origin
            .range
            .or(event.origin.node.and_then(|it| it.range))
            .is_some()
        {
            self.by_range
                .add_below(None, range_path(event, self.run), event.duration().0);
        }
        if event.origin.stack.is_some() {
            self.by_stack
                .add_below(event.origin.stack, [event.name], event.duration().0);
        }
    }

    /// By range, and by stack.
    pub fn finish(self) -> [CallTree; 2] {
        [self.by_range.finish(), self.by_stack.finish()]
    }
}
