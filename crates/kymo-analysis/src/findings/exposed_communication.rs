//! The finding that a GPU's collectives, such as NCCL's AllReduce, run with no computation beside
//! them, although the two could overlap.

use crate::model::scope::Scope;

/// The communication of one process that nothing hides.
#[derive(Debug)]
pub struct ExposedCommunication {
    /// What a perfect overlap would save, which is the shorter of the two times below.
    pub cost_ns: u64,
    /// The time in which only kernels ran that communicate.
    pub exposed_ns: u64,
    /// The time in which other kernels ran.
    pub computing_ns: u64,
}

impl ExposedCommunication {
    /// Describes the process that would gain the most from an overlap.
    pub(super) fn find(scope: &Scope) -> Option<Self> {
        let candidates = scope
            .model
            .summary
            .gpu_usage
            .during(scope.range)
            .map(|(_, usage)| Self {
                cost_ns: usage.exposed_ns.min(usage.computing_ns),
                exposed_ns: usage.exposed_ns,
                computing_ns: usage.computing_ns,
            });
        candidates.max_by_key(|found| found.cost_ns)
    }
}
