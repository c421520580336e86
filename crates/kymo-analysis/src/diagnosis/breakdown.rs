//! Says where the time of a step goes, from the critical path through the steady steps.

use std::collections::BTreeMap;

use kymo_store::NameId;

use crate::model::scope::Scope;
use crate::stacks::activity::Activity;
use crate::stacks::wait_class::WaitClass;
use crate::waits::graph::Actor;

/// One thing on which a step spends time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StepPart {
    /// Kernels and copies.
    Gpu,
    /// Messages and collectives, once all ranks are there.
    Communication,
    /// Python's garbage collections.
    GarbageCollection,
    /// The recording's own code.
    Recording,
    /// A function of the user's, with the library function that it has called.
    Code {
        /// The user's function.
        function: NameId,
        /// The library's function.
        library_call: Option<NameId>,
    },
}

/// The parts of the time of `scope`, each with its share from 0 to 1, the largest first. What has no
/// stack, such as waiting for a CPU, is left out.
pub fn breakdown(scope: &Scope) -> Vec<(StepPart, f64)> {
    let mut parts = BTreeMap::<StepPart, f64>::new();
    for segment in scope.path() {
        let part = match (segment.actor, segment.wait) {
            (_, Some(WaitClass::Peer)) => StepPart::Communication,
            (Actor::Stream(_), _) => StepPart::Gpu,
            _ => continue,
        };
        *parts.entry(part).or_default() += scope.seen_ns(segment.time) as f64 * scope.scale;
    }
    let sites = &scope.model.summary.stacks.sites;
    for stay in scope.path_stays() {
        let site = &sites[stay.site];
        let part = match (site.activity, sites.line(stay.site)) {
            _ if site.wait == Some(WaitClass::Peer) => continue,
            (Some(Activity::Recording), _) => StepPart::Recording,
            (Some(Activity::GarbageCollection), _) => StepPart::GarbageCollection,
            (_, Some(line)) => StepPart::Code {
                function: line.function,
                library_call: site.library_call,
            },
            (_, None) => continue,
        };
        *parts.entry(part).or_default() += stay.weight;
    }
    // Chance may give the samples a little more than the time.
    let length_ns = (scope.seen_ns(scope.range) as f64).max(parts.values().sum());
    let mut parts = Vec::from_iter(parts.into_iter().map(|(part, ns)| (part, ns / length_ns)));
    parts.sort_by(|a, b| b.1.total_cmp(&a.1));
    parts
}
