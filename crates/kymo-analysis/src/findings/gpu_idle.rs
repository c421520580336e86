//! The finding that a GPU runs no kernel for much of the time between its first and its last.

use kymo_store::{ProcessId, Run};

use super::pageable_copy::{PageableCopy, link_bytes_per_ns};
use crate::aggregate::accumulators::Summary;
use crate::aggregate::accumulators::gpu_idle::{IdleCause, IdleTimes};
use crate::aggregate::call_tree::NodeId;

/// A process that leaves its GPUs idle.
#[derive(Debug)]
pub struct GpuIdle {
    /// The idle time, without what the recording of launches is thought to add.
    pub cost_ns: u64,
    /// The process.
    pub process: ProcessId,
    /// The idle time by what the GPU waited for.
    pub causes: IdleTimes,
    /// Where the host mostly was while the GPU waited for its work, as a node of
    /// [`crate::GpuUsage::host_work`].
    pub host_stack: Option<NodeId>,
}

impl GpuIdle {
    /// Describes the process whose GPUs are idle for the longest.
    pub(super) fn find(run: &Run, summary: &Summary) -> Option<Self> {
        let link_rate = link_bytes_per_ns(run, summary);
        let host_stack = summary.gpu_usage.host_work.innermost_majority();
        let candidates = summary
            .gpu_usage
            .by_process
            .iter()
            .map(|(&process, usage)| {
                // What pinned memory would save is a finding of its own.
                let staging_ns = PageableCopy::of(usage, link_rate).cost_ns;
                let mut causes = usage.idle;
                causes[IdleCause::Copy] = causes[IdleCause::Copy].saturating_sub(staging_ns);
                Self {
                    cost_ns: causes.total_ns().saturating_sub(usage.recording_ns),
                    process,
                    causes,
                    host_stack,
                }
            });
        candidates.max_by_key(|found| found.cost_ns)
    }
}
