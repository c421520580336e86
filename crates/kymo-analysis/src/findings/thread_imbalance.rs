//! The finding that work is shared unevenly among threads, so that they wait for the slowest.
//!
//! Its cost is estimated in `waits/thread_groups.rs`.

use kymo_store::Run;

use super::thread_group::ThreadGroup;
use crate::aggregate::accumulators::Summary;
use crate::waits::thread_groups::GroupLoss;

/// Threads that wait for the slowest among them.
#[derive(Debug)]
pub struct ThreadImbalance {
    /// How much sooner they would end with even shares.
    pub cost_ns: u64,
    /// The threads that share the work.
    pub group: ThreadGroup,
    /// The work of the busiest thread.
    pub busiest_work_ns: u64,
    /// The mean work of a thread.
    pub mean_work_ns: u64,
}

impl ThreadImbalance {
    pub(super) fn new(loss: &GroupLoss, run: &Run, summary: &Summary) -> Self {
        Self {
            cost_ns: loss.cost_ns,
            group: ThreadGroup::new(loss, run, summary),
            busiest_work_ns: loss.busiest_work_ns,
            mean_work_ns: loss.mean_work_ns,
        }
    }

    /// Whether different threads are the slowest at different times. That is so if even the busiest
    /// has under 10% more work than the mean.
    pub fn is_shifting(&self) -> bool {
        self.busiest_work_ns < self.mean_work_ns + self.mean_work_ns / 10
    }
}
