//! The finding that threads which could work side by side take turns at a lock.
//!
//! Its cost is estimated in `waits/thread_groups.rs`.

use kymo_store::Run;

use super::thread_group::ThreadGroup;
use crate::aggregate::accumulators::Summary;
use crate::aggregate::accumulators::profile::SourceLine;
use crate::waits::thread_groups::GroupLoss;

/// Threads that wait for locks.
#[derive(Debug)]
pub struct LockContention {
    /// How much sooner the slowest thread would end without its waits.
    pub cost_ns: u64,
    /// The threads that lose the most.
    pub group: ThreadGroup,
    /// The time that all threads of the run have waited for locks, added up.
    pub waited_ns: u64,
    /// The line of the program that has waited the longest.
    pub caller: Option<SourceLine>,
}

impl LockContention {
    pub(super) fn new(loss: &GroupLoss, run: &Run, summary: &Summary) -> Self {
        Self {
            cost_ns: loss.cost_ns,
            group: ThreadGroup::new(loss, run, summary),
            waited_ns: summary.lock_callers.total_ns(),
            caller: summary.lock_callers.longest(),
        }
    }
}
