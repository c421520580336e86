//! The findings that the ranks of a job wait for each other.
//!
//! Whatever is on the critical path while ranks wait is what they wait for, however many others lie
//! in between. Even shares would save the mean of their waits. If only the order of messages keeps
//! ranks from working side by side, a replay with punctual senders gains that time too.

use std::collections::BTreeMap;

use kymo_store::{NameId, Nanos, TimeRange};

use crate::model::blame::{Blame, Culprit};
use crate::model::scope::Scope;
use crate::ranks::activity::{RankActivity, activities};
use crate::stacks::activity::Activity;
use crate::stacks::sites::Site;
use crate::stacks::wait_class::WaitClass;
use crate::waits::graph::EdgeKind;
use crate::waits::overlap_count::OverlapCount;
use crate::waits::replay::Treatment;

/// One rank is the straggler if the others wait for it for this share of their waiting.
const STRAGGLER_SHARE: f64 = 0.75;
/// Code is one rank's alone if the others have less than one part in this many of its time there.
const EXCLUSIVE_PART: f64 = 100.0;

/// Ranks that others wait for.
#[derive(Clone, Debug)]
pub struct LateRanks {
    /// The ranks that cause most of the waiting, the worst first.
    pub ranks: Vec<u32>,
    /// How many ranks there are.
    pub all_ranks: u32,
    /// The call in which the others lose the most. `None` for a collective on GPUs.
    pub call: Option<NameId>,
    /// How long a rank waits on average.
    pub mean_wait_ns: u64,
}

/// Why ranks wait.
pub(super) enum Pattern {
    /// They wait for messages, and would end sooner if those came in time.
    Chain,
    /// One has more of the common work.
    Straggler,
    /// One runs code that no other does.
    ExtraWork,
    /// Different ones have the most work at different times, or several have.
    Imbalance,
}

pub(super) struct RankLoss {
    pub pattern: Pattern,
    pub late: LateRanks,
    pub cost_ns: f64,
    pub culprit: Option<Culprit>,
}

fn is_own_time(site: &Site) -> bool {
    let is_ours = matches!(
        site.activity,
        Some(Activity::Recording | Activity::RuntimeLifecycle)
    );
    !is_ours && !site.wait.is_some_and(WaitClass::is_for_device_or_rank)
}

impl RankLoss {
    pub(super) fn find(scope: &Scope, min_ns: f64) -> Option<Self> {
        let sites = &scope.model.summary.stacks.sites;
        let ranks = activities(scope);
        let count = ranks.len() as f64;
        let waiting =
            OverlapCount::of(ranks.values().flat_map(|own| own.waiting.ranges()).copied());
        let share = |time: TimeRange| waiting.mean(time, f64::from) / count;
        let caused = waiting_by_cause(scope, &share);
        let mean_wait_ns: f64 = caused.iter().map(|(_, time_ns)| time_ns).sum();
        if ranks.is_empty() || mean_wait_ns < min_ns / 2.0 {
            return None;
        }
        // What each rank ran while others waited for it.
        let (worst, worst_ns) = *caused.first()?;
        let mut blame = Blame::default();
        for stay in scope
            .path_stays()
            .filter(|stay| is_own_time(&sites[stay.site]))
        {
            blame.add(stay.site, stay.weight * share(stay.time), stay.segment);
        }
        let mut late_ranks = Vec::new();
        let mut explained_ns = 0.0;
        for (rank, time_ns) in &caused {
            if explained_ns < STRAGGLER_SHARE * mean_wait_ns {
                late_ranks.push(*rank);
                explained_ns += time_ns;
            }
        }
        let mut loss = Self {
            pattern: Pattern::Imbalance,
            late: LateRanks {
                ranks: late_ranks,
                all_ranks: count as u32,
                call: costliest_call(scope),
                mean_wait_ns: mean_wait_ns as u64,
            },
            cost_ns: mean_wait_ns,
            culprit: blame.culprit(sites),
        };

        let chain_ns = scope.gain_of_waits(&|_, _, wait| match wait.edge {
            Some(edge) if wait.class == WaitClass::Peer && edge.kind != EdgeKind::Collective => {
                Treatment::NobodyLate
            }
            _ => Treatment::Keep,
        });
        if chain_ns > mean_wait_ns / 2.0 {
            loss.pattern = Pattern::Chain;
            loss.cost_ns = chain_ns;
        } else if worst_ns >= STRAGGLER_SHARE * mean_wait_ns {
            loss.blame_one(scope, &ranks, worst);
        }
        Some(loss)
    }

    /// The straggler's last work before the others' call need not be what makes it late. Its excess
    /// over them, in all its time, is.
    fn blame_one(&mut self, scope: &Scope, ranks: &BTreeMap<u32, RankActivity>, rank: u32) {
        let model = scope.model;
        let sites = &model.summary.stacks.sites;
        let (mut own, mut others) = (Blame::default(), Blame::default());
        for (&number, activity) in ranks {
            let blame = if number == rank {
                &mut own
            } else {
                &mut others
            };
            let stays = activity
                .thread
                .map(|id| model.summary.stacks.stays(id, scope.range));
            for stay in stays.unwrap_or_default() {
                if is_own_time(&sites[stay.site]) {
                    blame.add(stay.site, stay.weight.as_f64(), stay.range());
                }
            }
        }
        let other_count = ranks.len() as f64 - 1.0;
        let excess = own.clone().excess_over(&others, 1.0 / other_count, sites);
        self.pattern = Pattern::Straggler;
        // A rank's other threads may be what is late, and they show only on the critical path.
        let Some(mut culprit) = excess
            .culprit(sites)
            .filter(|_| excess.total() > self.cost_ns / 2.0)
        else {
            return;
        };
        let time_in = |blame: &Blame| {
            let described = blame.describe(culprit.line().function, true, sites);
            described.map_or(0.0, |found| found.time_ns)
        };
        if time_in(&others) / other_count < time_in(&own) / EXCLUSIVE_PART
            && culprit.time_ns > excess.total() / 2.0
        {
            self.pattern = Pattern::ExtraWork;
        }
        if let Some(on_path) = &self.culprit {
            culprit.example = on_path.example;
        }
        self.culprit = Some(culprit);
    }
}

/// The mean waiting that each rank causes, the most first. Time in which a rank had no CPU is no
/// fault of its work.
fn waiting_by_cause(scope: &Scope, share: &dyn Fn(TimeRange) -> f64) -> Vec<(u32, f64)> {
    let mut by_rank = BTreeMap::<u32, f64>::new();
    let mut graphs = scope.graphs().map(|(graph, _)| graph).peekable();
    for segment in scope
        .path()
        .filter(|segment| segment.wait != Some(WaitClass::Peer))
    {
        while graphs
            .next_if(|graph| graph.window.to <= segment.time.from)
            .is_some()
        {}
        let track = graphs
            .peek()
            .and_then(|graph| graph.track_of(segment.actor));
        if let (Some(track), Some(rank)) = (track, segment.actor.rank(scope.model.run)) {
            for time in track.preempted.gaps(segment.time) {
                *by_rank.entry(rank).or_default() +=
                    share(time) * scope.seen_ns(time) as f64 * scope.scale;
            }
        }
    }
    let mut caused = Vec::from_iter(by_rank);
    caused.sort_by(|a, b| b.1.total_cmp(&a.1));
    caused
}

/// The call in which ranks wait the longest for each other.
fn costliest_call(scope: &Scope) -> Option<NameId> {
    let mut by_call = BTreeMap::<Option<NameId>, Nanos>::new();
    for (graph, part) in scope.graphs() {
        for wait in graph.tracks.iter().flat_map(|track| &track.waits) {
            if wait.class == WaitClass::Peer {
                *by_call.entry(wait.call).or_default() += wait.lateness().within(part).length();
            }
        }
    }
    by_call.into_iter().max_by_key(|(_, time)| *time)?.0
}
