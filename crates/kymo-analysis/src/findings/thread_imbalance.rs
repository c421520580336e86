//! The findings that the threads of a team stand idle while the critical path runs on one of them.
//!
//! If that one runs code which the others run too, the work is shared unevenly. If they never run
//! it, it is a serial section. Either way, the cost is what even shares would save at each moment.

use kymo_store::ThreadId;

use super::thread_group::ThreadGroup;
use crate::model::blame::{Blame, Culprit};
use crate::model::run_model::{Model, PathStay};
use crate::model::scope::Scope;
use crate::stacks::activity::Activity;
use crate::waits::teams::{Team, Workload};

/// Code is shared if the other members have at least one part in this many of a thread's time in it.
const SHARED_PART: u64 = 20;
/// A team matters in a phase if it works for this share of it.
const MIN_WORK_SHARE: f64 = 0.05;

/// Threads that wait for the slowest among them.
#[derive(Debug)]
pub struct ThreadImbalance {
    /// The threads that share the work.
    pub group: ThreadGroup,
    /// The work of the busiest thread.
    pub busiest_work_ns: u64,
    /// The mean work of a thread.
    pub mean_work_ns: u64,
}

impl ThreadImbalance {
    /// Whether different threads are the slowest at different times. That is so if even the busiest
    /// has under 10% more work than the mean.
    pub fn is_shifting(&self) -> bool {
        self.busiest_work_ns < self.mean_work_ns + self.mean_work_ns / 10
    }
}

/// Work that one thread or rank does alone.
#[derive(Debug)]
pub struct SerialSection {
    /// How many could share it.
    pub workers: u32,
    /// The rank that does it, if ranks are what waits.
    pub rank: Option<u32>,
}

/// What one team would save.
pub(super) struct TeamLosses {
    pub imbalance: ThreadImbalance,
    pub imbalance_ns: f64,
    pub imbalance_culprit: Option<Culprit>,
    pub serial: SerialSection,
    /// The code that is the most worth sharing out. Its time is what that would save.
    pub serial_culprit: Option<Culprit>,
}

/// The team that matters for a thread: its own, or else the one of its program that works the most.
fn team_for(thread: ThreadId, model: &Model) -> Option<usize> {
    let teams = || model.teams.iter().enumerate();
    let own = teams().find(|(_, team)| team.members.binary_search(&thread).is_ok());
    let rank = model.run.process_of(thread).rank;
    let of_rank = teams().filter(|(_, team)| model.run.process_of(team.members[0]).rank == rank);
    let (index, _) = own.or_else(|| of_rank.max_by_key(|(_, team)| team.workload.total))?;
    Some(index)
}

fn is_shared_code(stay: &PathStay, team: &Team, model: &Model) -> bool {
    let Some(function) = model.site(stay.site).innermost else {
        return true;
    };
    let time_in =
        |workload: &Workload| workload.by_function.get(&function).map_or(0, |time| time.0);
    let own = time_in(&model.workloads[stay.thread.index()]);
    let is_member = team.members.binary_search(&stay.thread).is_ok();
    is_member && own > 0 && (time_in(&team.workload) - own) * SHARED_PART >= own
}

impl TeamLosses {
    /// The losses of the team that loses the most.
    pub(super) fn find(scope: &Scope) -> Option<Self> {
        let model = scope.model;
        let mut blames = vec![(Blame::default(), Blame::default()); model.teams.len()];
        let mut teams = rustc_hash::FxHashMap::default();
        for stay in scope.path_stays() {
            let site = model.site(stay.site);
            let is_fixed = site.activity.is_some_and(Activity::is_fixed_cost);
            let team = *teams
                .entry(stay.thread)
                .or_insert_with(|| team_for(stay.thread, model));
            let Some(index) = team.filter(|_| site.is_work() && !is_fixed) else {
                continue;
            };
            // Sleep cannot be shared out, but a file can be written by several.
            if !stay.is_running && site.activity != Some(Activity::FileIo) {
                continue;
            }
            let team = &model.teams[index];
            let is_shared = is_shared_code(&stay, team, model);
            let (uneven, serial) = &mut blames[index];
            let blame = if is_shared { uneven } else { serial };
            blame.add(
                stay.site,
                stay.weight * team.idle_share(stay.time),
                stay.segment,
            );
        }
        let total = |(uneven, serial): &(Blame, Blame)| uneven.total() + serial.total();
        let teams = model.teams.iter().zip(&blames);
        let (team, (uneven, serial)) = teams.max_by(|a, b| total(a.1).total_cmp(&total(b.1)))?;

        // A pool that works only in another phase, such as the start-up, could take no share here.
        let is_member = |thread: ThreadId| team.members.binary_search(&thread).is_ok();
        let works_here = scope.running_blame(|thread, site| is_member(thread) && site.is_work());
        if works_here.total() < scope.length_ns() * MIN_WORK_SHARE {
            return None;
        }
        let work = team
            .members
            .iter()
            .map(|id| model.workloads[id.index()].total.0);
        let sites = &model.summary.stacks.sites;
        let max_gain_ns = scope.max_gain(scope.allowed_cpus());
        let mut serial_culprit = serial.phase(sites);
        if let Some(culprit) = &mut serial_culprit {
            culprit.time_ns = culprit.time_ns.min(max_gain_ns);
        }
        Some(Self {
            imbalance: ThreadImbalance {
                group: ThreadGroup::of(&team.members, model)?,
                busiest_work_ns: work.clone().max()?,
                mean_work_ns: work.sum::<u64>() / team.members.len() as u64,
            },
            imbalance_ns: uneven.total().min(max_gain_ns),
            imbalance_culprit: uneven.culprit(sites),
            serial: SerialSection {
                workers: team.capacity,
                rank: None,
            },
            serial_culprit,
        })
    }
}
