//! The evidence that the findings about threads share: which threads are meant.

use kymo_store::ThreadId;

use crate::model::run_model::Model;

/// Threads that work side by side.
#[derive(Debug)]
pub struct ThreadGroup {
    /// How many threads there are.
    pub threads: usize,
    /// How many CPUs the process of the busiest was allowed, if that is known.
    pub cpus: Option<u32>,
    /// The thread that works the most.
    pub busiest: ThreadId,
}

impl ThreadGroup {
    pub(super) fn of(threads: &[ThreadId], model: &Model) -> Option<Self> {
        let work = |thread: &&ThreadId| model.workloads[thread.index()].total;
        let busiest = *threads.iter().max_by_key(work)?;
        Some(Self {
            threads: threads.len(),
            cpus: model.run.process_of(busiest).cpus,
            busiest,
        })
    }
}
