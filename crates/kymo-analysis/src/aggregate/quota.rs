//! Shares out the memory for single events among the ranks of a job, which sum up their own events
//! side by side. The summary of any job then has a bounded size.

use std::collections::BTreeSet;

use kymo_store::Run;

/// How many events of one kind are kept for a whole job.
const KEPT_BY_JOB: usize = 1 << 21;
/// How many are kept for one rank, or for a program without ranks, at most.
const MAX_BY_RANK: usize = 1 << 18;
/// How many are kept for a rank, however large its job is.
const MIN_BY_RANK: usize = 256;

/// How many events of one kind `run` may keep: the share of its job's that its own ranks have.
pub fn quota(run: &Run) -> usize {
    let own_ranks = BTreeSet::from_iter(run.processes.iter().filter_map(|process| process.rank));
    let own_ranks = own_ranks.len().max(1);
    let sizes = run.processes.iter().filter_map(|process| process.ranks);
    let job_size = (sizes.max().unwrap_or(1) as usize).max(own_ranks);
    own_ranks * share_of_one(job_size)
}

/// How many events of one kind each of so many `ranks` may keep.
pub fn share_of_one(ranks: usize) -> usize {
    (KEPT_BY_JOB / ranks.max(1)).clamp(MIN_BY_RANK, MAX_BY_RANK)
}
