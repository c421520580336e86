//! The evidence that the findings about threads share: which threads are meant, and what they run.

use kymo_store::{NameId, Run, ThreadId};

use crate::aggregate::accumulators::Summary;
use crate::waits::thread_groups::GroupLoss;

/// Threads of one process that work side by side.
#[derive(Debug)]
pub struct ThreadGroup {
    /// How many threads there are.
    pub threads: usize,
    /// How many CPUs their process was allowed, if that is known.
    pub cpus: Option<u32>,
    /// The thread that works the most.
    pub busiest: ThreadId,
    /// The function in which that thread mostly works, if one stands out.
    pub function: Option<NameId>,
}

impl ThreadGroup {
    pub(super) fn new(loss: &GroupLoss, run: &Run, summary: &Summary) -> Self {
        // Where nothing is lost there is no group, and `busiest` is no thread.
        let function = match loss.threads {
            0 => None,
            _ => summary.profile.main_function(loss.busiest, run),
        };
        Self {
            threads: loss.threads,
            cpus: loss.cpus,
            busiest: loss.busiest,
            function: function.map(|(name, _)| name),
        }
    }
}
