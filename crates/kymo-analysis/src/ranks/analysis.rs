//! Measures how well the ranks of a job work together: how each spends its time, the efficiencies of
//! the POP model, and where time is lost to late ranks.

use std::collections::BTreeMap;

use kymo_store::{NameId, Nanos, Run, TimeRange, TimeRangeSet};

use super::activity::{RankActivity, activities};
use super::collective_times::{self, CollectiveTimes};
use crate::aggregate::accumulators::stack_timeline::{Stay, StayKind};
use crate::model::scope::Scope;
use crate::stacks::activity::Activity;
use crate::stacks::sites::SourceLine;
use crate::stacks::wait_class::WaitClass;
use crate::waits::graph::{Actor, CollectiveName, EdgeKind};
use crate::waits::replay::Treatment;

/// How one rank spends its time.
#[derive(Clone, Copy, Debug)]
pub struct RankSplit {
    /// The rank.
    pub rank: u32,
    /// Its time outside communication and file I/O.
    pub compute_ns: u64,
    /// Its time in communication that nothing hides.
    pub communication_ns: u64,
    /// The part of that in which another rank was late.
    pub waiting_ns: u64,
    /// Its sampled time in calls that read, write or sync files.
    pub io_ns: u64,
}

/// The efficiencies of the POP model, from 0 to 1. *Useful* time is that outside communication.
#[derive(Clone, Copy, Debug)]
pub struct Efficiency {
    /// The mean useful time, as a share of the elapsed time. It is the product of the next two.
    pub parallel: f64,
    /// The mean useful time, as a share of the greatest.
    pub load_balance: f64,
    /// The greatest useful time, as a share of the elapsed time. It is the product of the next two.
    pub communication: f64,
    /// The greatest useful time, as a share of the time with a network that takes no time.
    pub serialisation: f64,
    /// The time with such a network, as a share of the elapsed time.
    pub transfer: f64,
}

/// The time that is lost to late ranks in one call at one place.
#[derive(Clone, Copy, Debug)]
pub struct LateCall {
    /// The call.
    pub call: NameId,
    /// Where it is made, if a sample shows that.
    pub line: Option<SourceLine>,
    /// Whether it is a collective. If not, it waits for a message.
    pub is_collective: bool,
    /// The time that a rank loses there on average.
    pub mean_ns: u64,
}

/// How the ranks of a job fare.
pub struct RankAnalysis {
    /// How each rank spends its time, in order.
    pub splits: Vec<RankSplit>,
    /// The efficiencies of the job.
    pub efficiency: Efficiency,
    /// Where ranks wait for each other, the costliest first.
    pub late_calls: Vec<LateCall>,
    /// The times of each kind of collective, the costliest first.
    pub collectives: Vec<CollectiveTimes>,
}

fn length(set: &TimeRangeSet) -> Nanos {
    set.overlap(Nanos::ZERO, Nanos::MAX)
}

/// The range of `scope` up to the moment at which the last rank calls `MPI_Finalize`.
fn until_finalize(scope: &Scope) -> TimeRange {
    let run = scope.model.run;
    let mut last_call = None;
    for rendezvous in scope.graphs().flat_map(|(graph, _)| &graph.rendezvous) {
        if let Some(CollectiveName::Call(name)) = rendezvous.collective.map(|one| one.name)
            && run.text(name) == "MPI_Finalize"
            && let Some(last) = rendezvous.arrivals.last()
        {
            last_call = last_call.max(Some(last.time));
        }
    }
    // A run may hold several jobs, one after another.
    let to = last_call.filter(|time| scope.range.contains(*time));
    TimeRange {
        to: to.unwrap_or(scope.range.to),
        ..scope.range
    }
}

/// How long each rank took to start MPI or OpenSHMEM, if `scope` includes that.
fn start_times(scope: &Scope, run: &Run) -> BTreeMap<u32, f64> {
    let mut times = BTreeMap::new();
    let summary = scope.model.summary;
    if scope.range.from == summary.extent(run).from {
        for (&(process, name), time_ns) in &summary.rank_times {
            let is_start = ["MPI_Init", "shmem_init"]
                .iter()
                .any(|call| run.text(name).starts_with(call));
            if let Some(rank) = run.processes[process.index()].rank.filter(|_| is_start) {
                *times.entry(rank).or_default() += *time_ns as f64;
            }
        }
    }
    times
}

impl RankAnalysis {
    pub(crate) fn of(scope: &Scope) -> Option<Self> {
        let run = scope.model.run;
        run.processes
            .iter()
            .find(|process| process.rank.is_some())?;
        let scope = &Scope::new(scope.model, until_finalize(scope));
        let ranks = activities(scope);
        let start_times = start_times(scope, run);
        let mut splits = Vec::new();
        let mut elapsed_ns = 0f64;
        for (&rank, own) in &ranks {
            let start_ns = start_times.get(&rank).unwrap_or(&0.0);
            let life_ns = own.life.as_f64() * scope.scale - start_ns;
            let communication_ns = length(&own.communicating).as_f64() * scope.scale;
            let io_ns = io_ns(scope, own).min(life_ns - communication_ns);
            elapsed_ns = elapsed_ns.max(life_ns);
            splits.push(RankSplit {
                rank,
                compute_ns: (life_ns - communication_ns - io_ns) as u64,
                communication_ns: communication_ns as u64,
                waiting_ns: (length(&own.waiting).as_f64() * scope.scale) as u64,
                io_ns: io_ns as u64,
            });
        }
        Some(Self {
            efficiency: efficiency(scope, &splits, elapsed_ns)?,
            late_calls: late_calls(scope, &ranks),
            collectives: collective_times::of(scope),
            splits,
        })
    }
}

fn io_ns(scope: &Scope, rank: &RankActivity) -> f64 {
    let stacks = &scope.model.summary.stacks;
    let stays = rank
        .thread
        .map_or(&[][..], |id| stacks.stays(id, scope.range));
    let is_io = |stay: &&Stay| {
        let site = &stacks.sites[stay.site];
        site.activity == Some(Activity::FileIo) && site.wait != Some(WaitClass::Peer)
    };
    stays
        .iter()
        .filter(is_io)
        .map(|stay| stay.weight.as_f64())
        .sum()
}

fn efficiency(scope: &Scope, splits: &[RankSplit], elapsed_ns: f64) -> Option<Efficiency> {
    let useful = splits.iter().map(|split| split.compute_ns + split.io_ns);
    let max_ns = useful.clone().max().filter(|max| *max > 0)? as f64;
    let mean_ns = useful.sum::<u64>() as f64 / splits.len() as f64;
    let transfer_ns = scope.gain_of_waits(&|_, _, wait| match wait.class {
        WaitClass::Peer => Treatment::FreeTransfer,
        _ => Treatment::Keep,
    });
    let ideal_ns = (elapsed_ns - transfer_ns).max(max_ns);
    Some(Efficiency {
        parallel: mean_ns / elapsed_ns,
        load_balance: mean_ns / max_ns,
        communication: max_ns / elapsed_ns,
        serialisation: max_ns / ideal_ns,
        transfer: ideal_ns / elapsed_ns,
    })
}

/// The time of each call is exact. Samples inside it say how that is shared among its places.
fn late_calls(scope: &Scope, ranks: &BTreeMap<u32, RankActivity>) -> Vec<LateCall> {
    #[derive(Default)]
    struct Sums {
        late: Nanos,
        samples_by_line: BTreeMap<Option<SourceLine>, f64>,
    }
    let stacks = &scope.model.summary.stacks;
    let mut by_call = BTreeMap::<(NameId, bool), Sums>::new();
    for (graph, part) in scope.graphs() {
        for track in &graph.tracks {
            let Actor::Thread(thread) = track.actor else {
                continue;
            };
            for wait in track
                .waits
                .iter()
                .filter(|wait| wait.class == WaitClass::Peer)
            {
                let late = wait.lateness().within(part);
                let (Some(call), Some(edge), true) = (wait.call, wait.edge, late.from < late.to)
                else {
                    continue;
                };
                let sums = by_call
                    .entry((call, edge.kind == EdgeKind::Collective))
                    .or_default();
                sums.late += late.length();
                for stay in stacks.stays(thread, late) {
                    let weight = match stay.kind {
                        StayKind::Asleep => stay.range().within(late).length(),
                        _ => stay.weight,
                    };
                    let line = stacks.sites[stay.site]
                        .frame
                        .map(|id| stacks.sites[id].line);
                    *sums.samples_by_line.entry(line).or_default() += weight.as_f64();
                }
            }
        }
    }
    let mut calls = Vec::new();
    for ((call, is_collective), mut sums) in by_call {
        sums.samples_by_line
            .retain(|line, weight| line.is_some() && *weight > 0.0);
        if sums.samples_by_line.is_empty() {
            sums.samples_by_line.insert(None, 1.0);
        }
        let all_samples: f64 = sums.samples_by_line.values().sum();
        let mean_ns = sums.late.as_f64() * scope.scale / ranks.len() as f64;
        calls.extend(
            sums.samples_by_line
                .iter()
                .map(|(&line, samples)| LateCall {
                    call,
                    line,
                    is_collective,
                    mean_ns: (mean_ns * samples / all_samples) as u64,
                }),
        );
    }
    calls.sort_by_key(|call| std::cmp::Reverse(call.mean_ns));
    calls
}
