//! The finding that one function or GPU kernel takes much of the critical path, which is the chain
//! of work that decides when the program ends.

use kymo_store::{Category, Name, NameId, TimeRange, is_collective_kernel};

use crate::cpu::compensation::Compensated;
use crate::model::blame::{Blame, Culprit};
use crate::model::scope::Scope;
use crate::stacks::activity::Activity;
use crate::stacks::sites::SourceLine;
use crate::stacks::wait_class::WaitClass;

/// The functions and kernels on the critical path, each with its time there.
#[derive(Default)]
pub(super) struct PathFunctions {
    pub all: Vec<Culprit>,
    /// The time that only the probes of traced functions add, in a run without samples.
    pub probes_ns: f64,
}

/// Whether `name` is code of the program's. Copies, communication and waits have other findings.
fn is_tunable(name: &Name) -> bool {
    name.category != Category::Process
        && !Category::COPIES.contains(&name.category)
        && !is_collective_kernel(name.plain())
        && WaitClass::of(name).is_none()
        && !name.is_marker()
}

impl PathFunctions {
    /// Finds the functions with at least `min_ns` of the path. `steps` is how many the scope has.
    pub(super) fn of(scope: &Scope, min_ns: f64, steps: Option<u64>) -> Self {
        let (run, summary) = (scope.model.run, scope.model.summary);
        let mut found = Self::default();
        let work_ns = |on_threads: bool| {
            let work = scope
                .path()
                .filter(|one| one.wait.is_none() && one.actor.thread().is_some() == on_threads);
            work.map(|one| scope.seen_ns(one.time)).sum::<u64>() as f64 * scope.scale
        };
        if scope.model.has_samples() {
            found.add_sampled(scope, min_ns);
        } else if summary.profile.on_cpu.root().calls == 0 {
            let compensated = Compensated::of(run, summary).regions;
            let traced = [Category::Host, Category::Process];
            for (name, measured_ns) in shares(scope, &traced, work_ns(true), steps) {
                let kept = compensated[name.index()].self_ns as f64
                    / summary.totals(name).self_ns.max(1) as f64;
                found.probes_ns += measured_ns * (1.0 - kept);
                found.add_unsampled(name, measured_ns * kept);
            }
        }
        let gpu_work = [Category::KERNELS, Category::COPIES];
        for (name, time_ns) in shares(scope, gpu_work.as_flattened(), work_ns(false), steps) {
            found.add_unsampled(name, time_ns);
        }
        found
            .all
            .retain(|hot| is_tunable(&run.names[hot.line().function.index()]));
        found
    }

    /// A library's time counts for the user's function that has called it.
    fn add_sampled(&mut self, scope: &Scope, min_ns: f64) {
        let sites = &scope.model.summary.stacks.sites;
        let mut blame = Blame::default();
        for stay in scope.path_stays().filter(|stay| stay.is_running) {
            let site = &sites[stay.site];
            let is_named_time = site
                .activity
                .is_some_and(|one| one.is_fixed_cost() || one == Activity::GarbageCollection);
            if site.is_work() && !is_named_time {
                blame.add(stay.site, stay.weight, stay.segment);
            }
        }
        for (function, time_ns) in blame.by_function(sites) {
            if time_ns >= min_ns {
                self.all.extend(blame.describe(function, false, sites));
            }
        }
    }

    fn add_unsampled(&mut self, function: NameId, time_ns: f64) {
        self.all.push(Culprit {
            stack: vec![SourceLine {
                function,
                file: None,
                line: 0,
            }],
            library_call: None,
            innermost: None,
            time_ns,
            example: TimeRange::default(),
        });
    }
}

/// Shares `time_ns` out among the names of some `categories`, by their own times in the whole run.
/// What is called in few of the `steps` is taken to belong to the start-up.
fn shares(
    scope: &Scope,
    categories: &[Category],
    time_ns: f64,
    steps: Option<u64>,
) -> Vec<(NameId, f64)> {
    let summary = scope.model.summary;
    let mut names = summary.longest_names(scope.model.run, categories);
    names.retain(|name| 2 * summary.totals(*name).calls >= steps.unwrap_or(0));
    let own_ns = |name: NameId| summary.totals(name).self_ns as f64;
    let sum: f64 = names.iter().map(|name| own_ns(*name)).sum();
    let scale = (time_ns / sum).min(1.0);
    names
        .into_iter()
        .map(|name| (name, own_ns(name) * scale))
        .collect()
}
