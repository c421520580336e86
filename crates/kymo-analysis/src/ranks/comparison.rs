//! Compares the ranks of a parallel job: how long each ran and communicated, and how the time of
//! each function and kernel is spread over them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use kymo_store::{Category, Name, NameId, Run, ThreadId, is_collective_kernel};
use rustc_hash::FxHashMap;

use crate::aggregate::accumulators::Summary;
use crate::stacks::wait_class::WaitClass;

/// The times of one rank.
#[derive(Clone, Copy, Default)]
pub struct RankTimes {
    /// How long its first process ran.
    pub elapsed_ns: u64,
    /// Its time in calls and kernels that communicate, which includes waiting for other ranks.
    pub communication_ns: u64,
}

/// The time of one function or kernel over all ranks. A rank without it counts as zero.
#[derive(Clone, Copy)]
pub struct RankSpread {
    /// The name of the function or kernel.
    pub name: NameId,
    /// The time of the rank that has the least.
    pub min_ns: u64,
    /// The mean time of a rank.
    pub mean_ns: u64,
    /// The time of the rank that has the most.
    pub max_ns: u64,
    /// The rank that has the least.
    pub min_rank: u32,
    /// The rank that has the most.
    pub max_rank: u32,
}

/// The sums of each rank. It is empty for a run without ranks.
pub struct RankComparison {
    /// The times of each rank.
    pub ranks: BTreeMap<u32, RankTimes>,
    /// The nanoseconds under each name, for each rank that has any.
    by_name: FxHashMap<NameId, BTreeMap<u32, u64>>,
}

fn is_communication(name: &Name) -> bool {
    match name.category {
        Category::Mpi | Category::Shmem => WaitClass::of(name).is_some(),
        Category::CudaKernelDispatch | Category::RocmKernelDispatch => {
            is_collective_kernel(&name.text)
        }
        _ => false,
    }
}

impl RankComparison {
    /// Gathers the sums in `summary` by rank.
    pub fn of(run: &Run, summary: &Summary) -> Self {
        let extent = summary.extent(run);
        let mut ranks = BTreeMap::new();
        for process in &run.processes {
            let Some(rank) = process.rank else { continue };
            let from = process.start.max(extent.from);
            let to = process.end.unwrap_or(extent.to).min(extent.to);
            ranks.entry(rank).or_insert(RankTimes {
                elapsed_ns: run.seen_between(None, from, to.max(from)).0,
                communication_ns: 0,
            });
        }
        let mut by_name = FxHashMap::<_, BTreeMap<_, _>>::default();
        for (&(process, name), time_ns) in &summary.rank_times {
            let Some(rank) = run.processes[process.index()].rank else {
                continue;
            };
            *by_name.entry(name).or_default().entry(rank).or_default() += time_ns;
            if is_communication(&run.names[name.index()]) {
                ranks.entry(rank).or_default().communication_ns += time_ns;
            }
        }
        Self { ranks, by_name }
    }

    /// Compares this job's ranks by each function's own samples, in place of traced times.
    pub fn of_samples(&self, run: &Run, summary: &Summary) -> Self {
        let mut by_name = FxHashMap::<_, BTreeMap<_, _>>::default();
        for (thread, totals) in ThreadId::enumerate(&summary.profile.threads) {
            let Some(rank) = run.process_of(thread).rank else {
                continue;
            };
            for &(function, samples) in &totals.functions {
                *by_name
                    .entry(function)
                    .or_default()
                    .entry(rank)
                    .or_default() += samples.weight;
            }
        }
        Self {
            ranks: self.ranks.clone(),
            by_name,
        }
    }

    /// The spread of each function and kernel, the one with the greatest maximum first.
    pub fn spreads(&self) -> Vec<RankSpread> {
        let mut spreads = Vec::new();
        for (&name, times) in &self.by_name {
            let by_rank = self.ranks.keys().map(|&rank| (time_of(rank, times), rank));
            let (min_ns, min_rank) = by_rank.clone().min().unwrap_or_default();
            let (max_ns, max_rank) = by_rank.max().unwrap_or_default();
            let mean_ns = times.values().sum::<u64>() / self.ranks.len() as u64;
            spreads.push(RankSpread {
                name,
                min_ns,
                mean_ns,
                max_ns,
                min_rank,
                max_rank,
            });
        }
        spreads.sort_unstable_by_key(|spread| (Reverse(spread.max_ns), spread.name));
        spreads
    }
}

fn time_of(rank: u32, times: &BTreeMap<u32, u64>) -> u64 {
    times.get(&rank).copied().unwrap_or(0)
}
