//! The findings that a known kind of work holds the program up: garbage collection, compilation, or
//! making batches of input. Their cost is the gain of a replay without that work.

use crate::model::blame::Culprit;
use crate::model::scope::Scope;
use crate::stacks::activity::Activity;
use crate::stacks::sites::Site;
use crate::waits::replay::Treatment;

/// A training loop that waits for its batches.
#[derive(Debug)]
pub struct InputPipeline {
    /// Whether worker processes make the batches. If not, the loop's own thread does.
    pub has_workers: bool,
}

/// What one activity costs.
pub(super) struct ActivityCost {
    pub cost_ns: f64,
    pub culprit: Option<Culprit>,
}

impl ActivityCost {
    /// Looks for `activity`, if it has `min_ns` of the critical path.
    pub(super) fn find(scope: &Scope, activity: Activity, min_ns: f64) -> Option<Self> {
        let is_it = |site: &Site| site.activity == Some(activity);
        if scope.path_blame(is_it).total() < min_ns / 2.0 {
            return None;
        }
        let removed = scope.time_at_or_recording(is_it);
        let cost_ns = scope.gain(&removed, &|_, track, wait| {
            let own = removed.get(&track.actor);
            let inside = own.map(|set| set.overlap(wait.time.from, wait.time.to));
            match inside > Some(wait.time.length() / 2) && !wait.class.is_for_device_or_rank() {
                true => Treatment::Remove,
                false => Treatment::Keep,
            }
        });
        let running = scope.running_blame(|_, site| is_it(site) && site.is_work());
        let on_path = scope.path_blame(is_it);
        // Work that mostly sleeps, as on a slow disk, shows only on the critical path.
        let blame = if running.total() > on_path.total() / 2.0 {
            &running
        } else {
            &on_path
        };
        let sites = &scope.model.summary.stacks.sites;
        let mut culprit = blame.culprit(sites);
        if let (Some(culprit), Some(seen)) = (&mut culprit, on_path.culprit(sites)) {
            culprit.example = seen.example;
        }
        Some(Self { cost_ns, culprit })
    }
}

impl InputPipeline {
    pub(super) fn of(scope: &Scope) -> Self {
        let run = scope.model.run;
        let is_loading = |site: &Site| site.activity == Some(Activity::Loading);
        let loading = scope
            .all_stays()
            .filter(|(_, stay)| is_loading(scope.model.site(stay.site)));
        let processes = loading.map(|(thread, _)| run.process_of(thread));
        let pids =
            std::collections::BTreeMap::from_iter(processes.map(|one| (one.pid, one.parent_pid)));
        Self {
            has_workers: pids.values().any(|parent| pids.contains_key(parent)),
        }
    }
}
