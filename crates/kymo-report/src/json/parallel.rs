//! The keys of `kymo report --json` about the ranks of a parallel job, their messages, and locks.

use std::cmp::Reverse;

use kymo_analysis::{
    ContendedLock, LockTotals, RankComparison, RankSpread, Summary, message_matrix,
};
use kymo_store::{Basis, Run};
use schemars::JsonSchema;
use serde::Serialize;

#[derive(Serialize, JsonSchema)]
pub struct Parallel<'a> {
    ranks: Vec<Rank>,
    /// How the time of each region and kernel differs between the ranks.
    over_ranks: Vec<Spread<'a>>,
    /// How the samples in each function itself differ between the ranks.
    sampled_over_ranks: Vec<Spread<'a>>,
    /// The messages between each pair of ranks.
    communication: Vec<Messages>,
    locks: Vec<Lock<'a>>,
    /// The call that each thread was in when its process or the recording ended.
    open_calls: Vec<OpenCall<'a>>,
    /// How each host's clock was aligned with the first's.
    clocks: Vec<Clock<'a>>,
}

#[derive(Serialize, JsonSchema)]
struct Rank {
    rank: u32,
    elapsed_ns: u64,
    communication_ns: u64,
}

#[derive(Serialize, JsonSchema)]
struct Spread<'a> {
    name: &'a str,
    label: &'a str,
    category: &'static str,
    min_ns: u64,
    mean_ns: u64,
    max_ns: u64,
    min_rank: u32,
    max_rank: u32,
}

#[derive(Serialize, JsonSchema)]
struct Messages {
    from: u32,
    to: u32,
    messages: u64,
    bytes: u64,
}

/// The waits in one call for one lock, while one thread held it.
#[derive(Serialize, JsonSchema)]
struct Lock<'a> {
    pid: u32,
    call: &'a str,
    /// The lock's address, in hexadecimal.
    address: String,
    holder_tid: Option<u32>,
    waits: u64,
    total_ns: u64,
}

#[derive(Serialize, JsonSchema)]
struct OpenCall<'a> {
    rank: Option<u32>,
    pid: u32,
    tid: u32,
    name: &'a str,
    label: &'a str,
    /// For how long the call had been running.
    open_ns: u64,
}

#[derive(Serialize, JsonSchema)]
struct Clock<'a> {
    host: &'a str,
    /// What the alignment rests on: `reference`, `communication` or `wall_time`.
    basis: &'static str,
    offset_ns: i64,
    drift_ppm: f64,
    /// The most that the host's times can be off, if that is known.
    error_ns: Option<u64>,
}

impl<'a> Parallel<'a> {
    pub fn of(run: &'a Run, summary: &Summary) -> Self {
        let comparison = RankComparison::of(run, summary);
        let ranks = comparison.ranks.iter().map(|(&rank, times)| Rank {
            rank,
            elapsed_ns: times.elapsed_ns,
            communication_ns: times.communication_ns,
        });
        let spread = |spread: RankSpread| Spread {
            name: run.plain(spread.name),
            label: run.text(spread.name),
            category: run.names[spread.name.index()].category.as_str(),
            min_ns: spread.min_ns,
            mean_ns: spread.mean_ns,
            max_ns: spread.max_ns,
            min_rank: spread.min_rank,
            max_rank: spread.max_rank,
        };
        let sampled = comparison.of_samples(run, summary).spreads();
        let messages = message_matrix(run, summary)
            .into_iter()
            .map(|(route, traffic)| Messages {
                from: route.from,
                to: route.to,
                messages: traffic.calls,
                bytes: traffic.bytes,
            });
        let locks = longest_lock_waits(summary)
            .into_iter()
            .map(|(lock, totals)| Lock {
                pid: run.processes[lock.process.index()].pid,
                call: run.text(lock.call),
                address: format!("{:#x}", lock.address),
                holder_tid: (lock.holder != 0).then_some(lock.holder),
                waits: totals.waits,
                total_ns: totals.total_ns,
            });
        let open_calls = summary.open_calls.iter().map(|(&thread, call)| OpenCall {
            rank: run.process_of(thread).rank,
            pid: run.process_of(thread).pid,
            tid: run.threads[thread.index()].tid,
            name: run.plain(call.name),
            label: run.text(call.name),
            open_ns: call.open_ns,
        });
        let clocks = run
            .hosts
            .iter()
            .zip(&run.alignments)
            .map(|(host, alignment)| Clock {
                host: &host.name,
                basis: match alignment.basis {
                    Basis::Reference => "reference",
                    Basis::Communication => "communication",
                    Basis::WallTime => "wall_time",
                },
                offset_ns: alignment.offset_ns,
                drift_ppm: alignment.drift * 1e6,
                error_ns: alignment.error_ns.map(u64::from),
            });
        Self {
            ranks: ranks.collect(),
            over_ranks: comparison.spreads().into_iter().map(spread).collect(),
            sampled_over_ranks: sampled.into_iter().map(spread).collect(),
            communication: messages.collect(),
            locks: locks.collect(),
            open_calls: open_calls.collect(),
            clocks: clocks.collect(),
        }
    }
}

/// The locks that threads have waited for, the longest wait first.
pub fn longest_lock_waits(summary: &Summary) -> Vec<(&ContendedLock, &LockTotals)> {
    let mut all = Vec::from_iter(&summary.lock_waits);
    all.sort_by_key(|(_, totals)| Reverse(totals.total_ns));
    all
}

/// The name of the host on which `rank` ran, if that is known.
pub fn host_of(rank: u32, run: &Run) -> Option<&str> {
    let process = run.processes.iter().find(|one| one.rank == Some(rank))?;
    let name = run.hosts.get(process.host)?.name.as_str();
    (!name.is_empty()).then_some(name)
}
