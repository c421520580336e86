//! The finding that the ranks of a parallel job wait for one of them, the straggler.
//!
//! The straggler is the rank that spends the least time in communication: whenever it arrives there,
//! the others are already waiting.

use kymo_store::{NameId, Run, ThreadId};

use crate::aggregate::accumulators::Summary;
use crate::ranks::comparison::RankComparison;

/// The rank that others wait for.
#[derive(Debug)]
pub struct RankStraggler {
    /// How much longer the median of the other ranks communicates.
    pub cost_ns: u64,
    /// The rank.
    pub rank: u32,
    /// The call in which the others lose the most.
    pub call: NameId,
    /// The function in which the straggler mostly works, if one stands out.
    pub function: Option<NameId>,
    /// How long the median of the other ranks ran.
    pub(super) waiter_elapsed_ns: u64,
}

impl RankStraggler {
    /// The likeliest straggler, however small its cost. `None` unless several ranks communicate.
    pub(super) fn find(run: &Run, summary: &Summary) -> Option<Self> {
        let comparison = RankComparison::of(run, summary);
        let mut ranks = Vec::from_iter(&comparison.ranks);
        ranks.sort_by_key(|(_, times)| times.communication_ns);
        let (&(&rank, own), others) = ranks.split_first()?;
        let &(&median_rank, median) = others.get(others.len() / 2)?;
        Some(Self {
            cost_ns: median.communication_ns - own.communication_ns,
            rank,
            call: comparison.call_with_most_excess(median_rank, rank, run)?,
            function: main_function(rank, run, summary),
            waiter_elapsed_ns: median.elapsed_ns,
        })
    }
}

/// The heaviest of the main functions of the threads of `rank`.
fn main_function(rank: u32, run: &Run, summary: &Summary) -> Option<NameId> {
    let (function, _) = ThreadId::all(run.threads.len())
        .filter(|thread| run.process_of(*thread).rank == Some(rank))
        .filter_map(|thread| summary.profile.main_function(thread, run))
        .max_by_key(|(_, samples)| *samples)?;
    Some(function)
}
