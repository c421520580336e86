//! Builds two call trees of the time that kernels and copies took on GPUs: one under the ranges that
//! the program had marked around their launches, as with NVTX, and one under the launching stacks.

use kymo_store::{GpuEvent, NameId, RangeId, Run};
use serde::{Deserialize, Serialize};

use crate::aggregate::accumulator::{Accumulator, ProcessGpuEvent};
use crate::aggregate::call_tree::{CallTree, MAX_PATHS};
use crate::aggregate::stack_tree::{Recursion, StackTree};
use crate::id_map::IdMap;

/// The names above and of a kernel or a copy, the outermost first: the ranges around its launch, for
/// the node of a graph those in which it was captured, and last its own name.
pub fn range_path(event: &GpuEvent, run: &Run) -> Vec<NameId> {
    let mut path = vec![event.name];
    path.extend(run.range_names(capture_range(event)));
    path.extend(run.range_names(event.origin.range));
    path.reverse();
    path
}

fn capture_range(event: &GpuEvent) -> Option<RangeId> {
    event.origin.node?.range
}

/// The nanoseconds of kernels and copies, by where they were launched.
#[derive(Serialize, Deserialize)]
pub struct LaunchTrees {
    /// The work that was launched inside marked ranges.
    pub by_range: CallTree,
    /// The work whose launches have stacks.
    pub by_stack: CallTree,
}

/// The accumulator of [`LaunchTrees`].
pub struct LaunchTreeBuilder<'a> {
    run: &'a Run,
    by_range: StackTree<'a>,
    by_stack: StackTree<'a>,
}

impl<'a> Accumulator<'a> for LaunchTreeBuilder<'a> {
    type Output = LaunchTrees;

    fn new(run: &'a Run) -> Self {
        let empty_tree = || StackTree::new(&run.stacks, Recursion::Merged, MAX_PATHS);
        Self {
            run,
            by_range: empty_tree(),
            by_stack: empty_tree(),
        }
    }

    fn gpu(&mut self, gpu: &ProcessGpuEvent) {
        let event = gpu.event;
        if event.stream().is_none() {
            return;
        }
        let duration_ns = event.duration().0;
        if event.origin.range.is_some() || capture_range(event).is_some() {
            self.by_range
                .add_below(None, range_path(event, self.run), duration_ns);
        }
        if event.origin.stack.is_some() {
            self.by_stack
                .add_below(event.origin.stack, [event.name], duration_ns);
        }
    }

    fn finish(self) -> LaunchTrees {
        LaunchTrees {
            by_range: self.by_range.finish(),
            by_stack: self.by_stack.finish(),
        }
    }

    fn merge(into: &mut LaunchTrees, other: LaunchTrees, ids: &IdMap) {
        into.by_range.merge(other.by_range, ids);
        into.by_stack.merge(other.by_stack, ids);
    }
}
