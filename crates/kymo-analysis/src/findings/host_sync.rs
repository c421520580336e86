//! The finding that the host waits for its GPU so often that the GPU runs dry in between, as with
//! PyTorch's `.item()`. Its cost is the gain of a replay in which the host never waits.

use std::collections::BTreeMap;

use kymo_store::{NameId, Nanos, ThreadId, TimeRange};

use crate::model::blame::{Blame, Culprit};
use crate::model::scope::Scope;
use crate::stacks::sites::SiteId;
use crate::stacks::wait_class::WaitClass;
use crate::waits::replay::Treatment;

/// A call is taken to be made where the nearest sample within this time was.
const SAMPLE_REACH: Nanos = Nanos::from_millis(10);

/// Calls that wait for a GPU.
#[derive(Debug)]
pub struct HostSync {
    /// The call that is made the most.
    pub call: NameId,
    /// How often it is made.
    pub calls: u64,
    /// How often it is made in a step, if it was found in steps.
    pub calls_in_a_step: Option<u64>,
    pub(super) cost_ns: f64,
    pub(super) culprit: Option<Culprit>,
}

fn nearest_site(scope: &Scope, thread: ThreadId, time: Nanos) -> Option<SiteId> {
    let around = TimeRange {
        from: time.saturating_sub(SAMPLE_REACH),
        to: time + SAMPLE_REACH,
    };
    let stays = scope.model.summary.stacks.stays(thread, around).iter();
    Some(stays.min_by_key(|stay| stay.time.abs_diff(time))?.site)
}

impl HostSync {
    pub(super) fn find(scope: &Scope, steps: Option<u64>) -> Option<Self> {
        let run = scope.model.run;
        let mut counts = BTreeMap::<NameId, u64>::new();
        let mut blame = Blame::default();
        for (graph, part) in scope.graphs() {
            for track in &graph.tracks {
                for wait in track
                    .waits
                    .iter()
                    .filter(|wait| part.contains(wait.time.to))
                {
                    let call = wait
                        .call
                        .filter(|call| run.text(*call).contains("Synchronize"));
                    let Some((call, thread)) = call.zip(track.actor.thread()) else {
                        continue;
                    };
                    *counts.entry(call).or_default() += 1;
                    // Each call empties the GPU's queue once, however long it waits.
                    if let Some(site) = nearest_site(scope, thread, wait.time.to) {
                        blame.add(site, 1.0, wait.time);
                    }
                }
            }
        }
        let (call, calls) = counts.into_iter().max_by_key(|(_, count)| *count)?;
        // Only samples inside the calls themselves show which library function makes them.
        let sites = &scope.model.summary.stacks.sites;
        let in_calls = scope.running_blame(|_, site| site.wait == Some(WaitClass::Gpu));
        let culprit = blame.culprit(sites).map(|found| {
            let seen = in_calls.describe(found.line().function, false, sites);
            seen.unwrap_or(Culprit {
                library_call: None,
                innermost: None,
                ..found
            })
        });
        let calls = (calls as f64 * scope.scale) as u64;
        Some(Self {
            call,
            calls,
            calls_in_a_step: steps.map(|steps| (calls + steps / 2) / steps),
            cost_ns: scope.gain_of_waits(&|_, _, wait| match wait.class {
                WaitClass::Gpu => Treatment::Remove,
                _ => Treatment::Keep,
            }),
            culprit,
        })
    }
}
