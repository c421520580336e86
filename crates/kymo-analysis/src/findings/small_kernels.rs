//! The finding that a GPU is given many kernels which take no longer to run than to launch.

use kymo_store::{Category, NameId, Run};

use crate::aggregate::accumulators::Summary;
use crate::aggregate::accumulators::gpu_idle::SMALL_KERNEL;

/// The kernels of one process that run for under 10 µs each.
#[derive(Debug)]
pub struct SmallKernels {
    /// Their time, with that in which the GPU waited for their launches.
    pub cost_ns: u64,
    /// How many were run.
    pub count: u64,
    /// The most launched kernel of the run whose mean time is that small.
    pub most_frequent: Option<NameId>,
}

impl SmallKernels {
    /// Describes the process that loses the most to small kernels.
    pub(super) fn find(run: &Run, summary: &Summary) -> Option<Self> {
        let worst = summary
            .gpu_usage
            .by_process
            .values()
            .max_by_key(|usage| usage.small_ns)?;
        let most_frequent = NameId::enumerate(&summary.calls.by_name)
            .filter(|(name, _)| Category::KERNELS.contains(&run.names[name.index()].category))
            .filter(|(_, totals)| totals.total_ns < totals.calls * SMALL_KERNEL.0)
            .max_by_key(|(_, totals)| totals.calls);
        Some(Self {
            cost_ns: worst.small_ns,
            count: worst.small_kernels,
            most_frequent: most_frequent.map(|(name, _)| name),
        })
    }
}
