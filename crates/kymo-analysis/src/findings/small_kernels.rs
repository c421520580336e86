//! The finding that a GPU is given many kernels which take no longer to run than to launch.

use kymo_store::{Category, NameId};

use crate::aggregate::accumulators::gpu_idle::SMALL_KERNEL;
use crate::model::scope::Scope;

/// The kernels of one process that run for under 10 µs each.
#[derive(Debug)]
pub struct SmallKernels {
    /// Their time, with that in which the GPU waited for their launches.
    pub(super) cost_ns: f64,
    /// How many were run.
    pub count: u64,
    /// The most launched kernel of the run whose mean time is that small.
    pub most_frequent: Option<NameId>,
}

impl SmallKernels {
    /// Describes the process that loses the most to small kernels. `real_share` is how much of a
    /// GPU's idle time it would have without the recording.
    pub(super) fn find(scope: &Scope, real_share: f64) -> Option<Self> {
        let (run, summary) = (scope.model.run, scope.model.summary);
        let usages = summary
            .gpu_usage
            .during(scope.range)
            .map(|(_, usage)| usage);
        let worst = usages.max_by_key(|usage| usage.small_ns + usage.small_idle_ns)?;
        let most_frequent = NameId::enumerate(&summary.calls.by_name)
            .filter(|(name, _)| Category::KERNELS.contains(&run.names[name.index()].category))
            .filter(|(_, totals)| totals.total_ns < totals.calls * SMALL_KERNEL.0)
            .max_by_key(|(_, totals)| totals.calls);
        Some(Self {
            cost_ns: worst.small_ns as f64 + worst.small_idle_ns as f64 * real_share,
            count: worst.small_kernels,
            most_frequent: most_frequent.map(|(name, _)| name),
        })
    }
}
