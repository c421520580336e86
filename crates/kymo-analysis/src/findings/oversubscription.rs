//! The finding that threads which could run wait for a CPU, because there are too many of them or
//! because a container's CPU quota stops them.
//!
//! Its cost is estimated in `waits/thread_groups.rs`.

use kymo_store::Run;

use super::thread_group::ThreadGroup;
use crate::aggregate::accumulators::Summary;
use crate::waits::thread_groups::GroupLoss;

/// Threads that lack CPUs.
#[derive(Debug)]
pub struct Oversubscription {
    /// The longest time that one of them had work and no CPU.
    pub cost_ns: u64,
    /// The threads that lose the most.
    pub group: ThreadGroup,
    /// How long a CPU quota stopped the program, if that explains most of the cost.
    pub quota_throttled_ns: Option<u64>,
}

impl Oversubscription {
    pub(super) fn new(loss: &GroupLoss, run: &Run, summary: &Summary) -> Self {
        let throttled_ns = summary.counters.quota_throttled_ns(run);
        Self {
            cost_ns: loss.cost_ns,
            group: ThreadGroup::new(loss, run, summary),
            quota_throttled_ns: (throttled_ns > loss.cost_ns / 2).then_some(throttled_ns),
        }
    }
}
