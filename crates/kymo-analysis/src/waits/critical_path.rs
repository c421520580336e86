//! The critical path of a run: the chain of work that ends last, across threads, ranks and GPU streams.
//!
//! Only work on that chain decides how long the program takes. `walk.rs` traces it, and this file
//! adds up how much of it each thread and stream has.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use kymo_store::Run;

use super::wait_graph::WaitGraph;
use super::walk::{Actor, SegmentKind, walk_backwards};
use crate::aggregate::accumulators::Summary;
use crate::aggregate::summary::seen_stretches;

/// The time that one thread or stream has on the critical path.
#[derive(Clone, Copy)]
pub struct Leg {
    /// The thread or the stream.
    pub actor: Actor,
    /// All its time on the path.
    pub total_ns: u64,
    /// The part of that in communication, and in waits that nothing recorded has ended.
    pub waiting_ns: u64,
}

/// The critical path. Its legs add up to the time that was read.
pub struct CriticalPath {
    /// A leg for each thread or stream on the path, the longest first.
    pub legs: Vec<Leg>,
    /// How often the path passes from one of them to another.
    pub handovers: u64,
}

impl CriticalPath {
    /// Traces the path through the time that `summary` covers.
    pub fn of(run: &Run, summary: &Summary) -> Self {
        let seen = seen_stretches(run);
        let mut legs = BTreeMap::new();
        let mut handovers = 0;
        let mut last_actor = None;
        walk_backwards(&WaitGraph::new(run, summary), |segment| {
            let actor = segment.actor;
            let time_ns = seen.overlap(segment.start, segment.end).0;
            let leg = legs.entry(actor).or_insert(Leg {
                actor,
                total_ns: 0,
                waiting_ns: 0,
            });
            leg.total_ns += time_ns;
            if segment.kind == SegmentKind::Wait {
                leg.waiting_ns += time_ns;
            }
            if last_actor.is_some_and(|last| last != actor) {
                handovers += 1;
            }
            last_actor = Some(actor);
        });
        let mut legs: Vec<_> = legs.into_values().filter(|leg| leg.total_ns > 0).collect();
        legs.sort_by_key(|leg| Reverse(leg.total_ns));
        Self { legs, handovers }
    }

    /// The time of all legs.
    pub fn total_ns(&self) -> u64 {
        self.legs.iter().map(|leg| leg.total_ns).sum()
    }
}
