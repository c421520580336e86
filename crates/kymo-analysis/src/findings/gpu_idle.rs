//! The finding that a GPU runs no kernel for much of the time between its first and its last.

use kymo_store::ProcessId;

use super::pageable_copy::{PageableCopy, link_bytes_per_ns};
use crate::aggregate::accumulators::gpu_idle::{IdleCause, IdleTimes};
use crate::model::scope::Scope;

/// A process that leaves its GPUs idle.
#[derive(Debug)]
pub struct GpuIdle {
    /// The process.
    pub process: ProcessId,
    /// The idle time by what the GPU waited for.
    pub causes: IdleTimes,
}

impl GpuIdle {
    /// Describes the process whose GPUs are idle for the longest.
    pub(super) fn find(scope: &Scope) -> Option<Self> {
        let summary = scope.model.summary;
        let link_rate = link_bytes_per_ns(scope.model.run, summary);
        // Brief work inside libraries, between two kernels, is how a framework launches them.
        let host = scope.path_blame(|site| site.wait.is_none());
        let in_libraries =
            scope.path_blame(|site| site.wait.is_none() && site.library_call.is_some());
        let dispatch_share = in_libraries.total() / host.total().max(1.0);
        let candidates = summary
            .gpu_usage
            .during(scope.range)
            .map(|(process, usage)| {
                // What pinned memory would save is a finding of its own.
                let staging_ns = PageableCopy::of(&usage, link_rate).cost_ns;
                let mut causes = usage.idle;
                causes[IdleCause::Copy] = causes[IdleCause::Copy].saturating_sub(staging_ns);
                let dispatch_ns = (usage.brief_host_work_ns as f64 * dispatch_share) as u64;
                let dispatch_ns = dispatch_ns.min(causes[IdleCause::HostWork]);
                causes[IdleCause::HostWork] -= dispatch_ns;
                causes[IdleCause::Launch] += dispatch_ns;
                Self { process, causes }
            });
        candidates.max_by_key(|found| found.causes.total_ns())
    }

    /// What the GPU has waited for the longest.
    pub fn main_cause(&self) -> IdleCause {
        let causes = IdleCause::ALL.into_iter().rev();
        causes
            .max_by_key(|cause| self.causes[*cause])
            .unwrap_or(IdleCause::Launch)
    }
}
