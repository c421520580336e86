//! The finding that a few steps take far longer than the rest, as those with a checkpoint do. Its
//! cause is what the critical path runs in them beyond what it runs in the others.

use kymo_store::Nanos;

use crate::model::blame::{Blame, Culprit};
use crate::model::scope::Scope;
use crate::stacks::sites::Sites;
use crate::steps::{Step, Steps};

/// A step is slow if it takes this many times as long as the median.
const SLOW_FACTOR: u64 = 2;
/// If more than one in this many are slow, the program has two kinds of step.
const RARE_PART: usize = 3;
/// A function is extra work if the usual steps have under one part in this many of its time.
const USUAL_PART: f64 = 10.0;
/// A machine does not hold a thread up for longer than this by chance.
const MAX_HICCUP: Nanos = Nanos::from_millis(250);

/// Steps that are slow.
#[derive(Debug)]
pub struct SlowSteps {
    /// How many they are.
    pub count: u64,
    /// The slowest of them.
    pub slowest: Step,
    /// The time of a usual step.
    pub median_ns: u64,
    pub(super) cost_ns: f64,
}

impl SlowSteps {
    pub(super) fn find(scope: &Scope, steps: &Steps) -> Option<(Self, Option<Culprit>)> {
        let (mut slow, mut usual) = (Blame::default(), Blame::default());
        let (mut slow_count, mut excess_ns) = (0, 0.0);
        for step in steps.steady() {
            let is_slow = step.duration > steps.median * SLOW_FACTOR;
            if is_slow {
                slow_count += 1;
                excess_ns += ((step.duration - steps.median) * steps.stride).as_f64();
            }
            let blame = if is_slow { &mut slow } else { &mut usual };
            for stay in scope.model.path_stays_in(step.time) {
                blame.add(stay.site, stay.weight * scope.scale, step.time);
            }
        }
        let all_count = steps.steady().len();
        if slow_count == 0 || slow_count * RARE_PART > all_count {
            return None;
        }
        let sites = &scope.model.summary.stacks.sites;
        let factor = slow_count as f64 / (all_count - slow_count) as f64;
        let excess = slow.excess_over(&usual, factor, sites);
        let culprit = extra_work(&excess, &usual, sites);
        // Steps that are slow in no particular code have only lost their CPU for a moment.
        let is_explained = culprit
            .as_ref()
            .is_some_and(|found| found.time_ns > excess_ns / 3.0);
        let culprit = culprit.filter(|_| is_explained);
        let is_long = steps.slowest().duration > MAX_HICCUP;
        if !is_explained && !is_long {
            return None;
        }
        let found = Self {
            count: slow_count as u64 * steps.stride,
            slowest: steps.slowest(),
            median_ns: steps.median.0,
            cost_ns: culprit
                .as_ref()
                .map_or(excess_ns, |found| found.time_ns.min(excess_ns)),
        };
        Some((found, culprit))
    }
}

/// The function that stands for the `excess` of the slow steps. The extra work begins with the
/// outermost one that the `usual` steps hardly run, and those that only pass it on are skipped.
fn extra_work(excess: &Blame, usual: &Blame, sites: &Sites) -> Option<Culprit> {
    let heaviest = excess.culprit(sites)?;
    let mut extras = Vec::new();
    for frame in &heaviest.stack {
        let in_usual = usual.describe(frame.function, true, sites);
        let usual_ns = in_usual.map_or(0.0, |found| found.time_ns);
        let extra = excess.describe(frame.function, true, sites);
        extras.extend(extra.filter(|extra| usual_ns < extra.time_ns / USUAL_PART));
    }
    let all_ns = extras.first().map_or(0.0, |outermost| outermost.time_ns);
    let has_nearly_all = |extra: &Culprit| all_ns - extra.time_ns < all_ns / USUAL_PART;
    extras.into_iter().rfind(has_nearly_all).or(Some(heaviest))
}
