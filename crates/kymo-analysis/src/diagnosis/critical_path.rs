//! The critical path of a run: the chain of work that ends last, across threads, ranks and GPU streams.
//!
//! Only work on that chain decides how long the program takes. `waits/walk.rs` traces it, and this file
//! adds up how much of it each thread and stream has.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::model::scope::Scope;
use crate::waits::graph::Actor;

/// The time that one thread or stream has on the critical path.
#[derive(Clone, Copy)]
pub struct Leg {
    /// The thread or the stream.
    pub actor: Actor,
    /// All its time on the path.
    pub total_ns: u64,
    /// The part of that in communication, and in waits that nothing recorded has ended.
    pub waiting_ns: u64,
    /// The part of all its time to which the path came by inferring who has ended a wait.
    pub inferred_ns: u64,
}

/// The critical path. Its legs add up to the time that was read.
pub struct CriticalPath {
    /// A leg for each thread or stream on the path, the longest first.
    pub legs: Vec<Leg>,
    /// How often the path passes from one of them to another.
    pub handovers: u64,
    /// Whether it was traced through an excerpt of the run, and scaled to the whole.
    pub is_estimated: bool,
}

impl CriticalPath {
    pub(crate) fn of(scope: &Scope) -> Self {
        let mut legs = BTreeMap::new();
        let mut handovers = 0;
        let mut last_actor = None;
        for segment in scope.path() {
            let actor = segment.actor;
            let time_ns = scope.seen_ns(segment.time);
            let leg = legs.entry(actor).or_insert(Leg {
                actor,
                total_ns: 0,
                waiting_ns: 0,
                inferred_ns: 0,
            });
            leg.total_ns += time_ns;
            if segment.wait.is_some() {
                leg.waiting_ns += time_ns;
            }
            if segment.is_inferred {
                leg.inferred_ns += time_ns;
            }
            if last_actor.is_some_and(|last| last != actor) {
                handovers += 1;
            }
            last_actor = Some(actor);
        }
        let scaled = |time_ns: u64| (time_ns as f64 * scope.scale) as u64;
        let scale_leg = |leg: Leg| Leg {
            actor: leg.actor,
            total_ns: scaled(leg.total_ns),
            waiting_ns: scaled(leg.waiting_ns),
            inferred_ns: scaled(leg.inferred_ns),
        };
        let mut legs = Vec::from_iter(legs.into_values().map(scale_leg));
        legs.retain(|leg| leg.total_ns > 0);
        legs.sort_by_key(|leg| Reverse(leg.total_ns));
        Self {
            legs,
            handovers: scaled(handovers),
            is_estimated: !scope.model.summary.intervals.is_whole(),
        }
    }

    /// The time of all legs.
    pub fn total_ns(&self) -> u64 {
        self.legs.iter().map(|leg| leg.total_ns).sum()
    }
}
