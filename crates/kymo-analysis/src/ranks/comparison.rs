//! How ranks differ.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use kymo_store::{Category, Name, NameId, Nanos, Run};
use rustc_hash::FxHashMap;

use crate::Summary;

/// A rank is named if others wait for at least this long, and for this share of their time.
const LEAST_WAIT_NS: u64 = 20_000_000;
const LEAST_SHARE: f64 = 0.1;

/// One figure over all ranks. A rank without it counts as zero.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct Spread {
    pub least: u64,
    pub mean: u64,
    pub most: u64,
    /// The ranks that have the least and the most.
    pub extremes: [u32; 2],
}

/// The rank that others wait for.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct Straggler {
    pub rank: u32,
    /// How much longer the median of the others communicates.
    pub cost_ns: u64,
    /// The call in which they lose the most.
    pub call: NameId,
}

/// The sums of each rank.
pub struct Ranks {
    /// By rank: how long its first process ran, and its time in communication.
    pub all: BTreeMap<u32, [u64; 2]>,
    by_name: FxHashMap<NameId, BTreeMap<u32, u64>>,
}

/// The time in which MPI starts says when each rank was launched, and no more.
fn communicates(Name { category, text, .. }: &Name) -> bool {
    match category {
        Category::Mpi => !["MPI_Init", "MPI_Session_init", "MPI_File"]
            .iter()
            .any(|prefix| text.starts_with(prefix)),
        Category::Shmem => !text.starts_with("shmem_init"),
        Category::CudaKernelDispatch | Category::RocmKernelDispatch => {
            kymo_store::is_collective_kernel(text)
        }
        _ => false,
    }
}

impl Ranks {
    /// It is empty for a run without ranks.
    pub fn of(run: &Run, summary: &Summary) -> Self {
        let (mut all, mut by_name) = (BTreeMap::new(), FxHashMap::<_, BTreeMap<_, _>>::default());
        let read = summary.extent(run);
        for (rank, process) in run.processes.iter().filter_map(|it| Some((it.rank?, it))) {
            let (from, to) = (
                process.start.0.max(read.from.0),
                process
                    .end
                    .map(u64::from)
                    .unwrap_or(read.to.0)
                    .min(read.to.0),
            );
            all.entry(rank).or_insert([
                run.seen_between(None, Nanos(from), Nanos(to.max(from))).0,
                0,
            ]);
        }
        for (&(process, name), [_, time]) in &summary.runtimes.by_process {
            let Some(rank) = run.processes[process.index()].rank else {
                continue;
            };
            *by_name.entry(name).or_default().entry(rank).or_default() += time;
            all.entry(rank).or_default()[1] += if communicates(&run.names[name.index()]) {
                *time
            } else {
                0
            };
        }
        Self { all, by_name }
    }

    /// The time of each region and kernel, the longest first.
    pub fn spreads(&self) -> Vec<(NameId, Spread)> {
        let spread = |times: &BTreeMap<u32, u64>| {
            let each = || {
                self.all
                    .keys()
                    .map(|rank| (times.get(rank).copied().unwrap_or(0), *rank))
            };
            let ((least, low), (most, high)) = each().min().zip(each().max()).unwrap_or_default();
            Spread {
                least,
                mean: times.values().sum::<u64>() / self.all.len() as u64,
                most,
                extremes: [low, high],
            }
        };
        let mut spreads = Vec::from_iter(
            self.by_name
                .iter()
                .map(|(name, times)| (*name, spread(times))),
        );
        spreads.sort_unstable_by_key(|(name, it)| (Reverse(it.most), *name));
        spreads
    }

    /// It is the one that spends the least time in communication, as it finds the others there.
    pub fn straggler(&self, run: &Run) -> Option<Straggler> {
        let mut waits = Vec::from_iter(
            self.all
                .iter()
                .map(|(rank, [elapsed, wait])| (*wait, *rank, *elapsed)),
        );
        waits.sort_unstable();
        let (&(least, rank, _), others) = waits.split_first()?;
        let &(usual, other, elapsed) = others.get(others.len() / 2)?;
        let cost_ns = Some(usual - least)
            .filter(|it| *it >= LEAST_WAIT_NS.max((elapsed as f64 * LEAST_SHARE) as u64))?;
        let excess = |times: &BTreeMap<u32, u64>| {
            times
                .get(&other)
                .unwrap_or(&0)
                .saturating_sub(*times.get(&rank).unwrap_or(&0))
        };
        let calls = self
            .by_name
            .iter()
            .filter(|(name, _)| communicates(&run.names[(**name).index()]));
        Some(Straggler {
            rank,
            cost_ns,
            call: *calls.max_by_key(|(_, times)| excess(times))?.0,
        })
    }
}
