//! Adds the edges between threads and GPU streams to the graph of waits: from a stream's idle time
//! to the launch that has ended it, and from a synchronisation to the work that it waited for.

use kymo_store::{Nanos, ProcessId, Run, TimeRange};
use rustc_hash::FxHashMap;

use super::graph::{Actor, Edge, EdgeKind, Point, Wait, WaitGraph, WaitId};
use crate::aggregate::interval::{QUEUE_DELAY, StreamWork};
use crate::stacks::wait_class::WaitClass;

/// A GPU starts work within this time of its launch, and a call returns within it of the work's end.
const LATENCY: Nanos = Nanos::from_micros(100);

/// A stretch of work on a stream's track.
#[derive(Clone, Copy)]
pub struct PlacedWork {
    pub time: TimeRange,
    pub work: StreamWork,
    /// The idle time that it has ended.
    pub wait_before: WaitId,
}

impl PlacedWork {
    fn point(&self, time: Nanos) -> Point {
        Point {
            time: time.min(self.time.to),
            track: self.wait_before.track,
        }
    }
}

/// The work of one process, in order of its ends.
#[derive(Default)]
struct ProcessWork(Vec<PlacedWork>);

impl ProcessWork {
    /// The work that has ended last by `time`, and the work that ends next.
    fn around(&self, time: Nanos) -> (Option<&PlacedWork>, Option<&PlacedWork>) {
        let (ended, later) = self
            .0
            .split_at(self.0.partition_point(|one| one.time.to <= time));
        (ended.last(), later.first())
    }

    /// What a call that synchronises has waited for.
    fn cause_of(&self, wait: &Wait) -> Option<Point> {
        let end = wait.time.to;
        let (ended, next) = self.around(end);
        let has_just_ended = ended.is_some_and(|work| end - work.time.to < LATENCY);
        // A wait for an event ends while the work that was queued after that event goes on.
        let running = next.filter(|work| work.time.from < end && wait.time.length() > LATENCY);
        let work = if has_just_ended {
            ended
        } else {
            running.or(ended)
        };
        Some(work?.point(end))
    }
}

pub fn add(graph: &mut WaitGraph, run: &Run, all_work: &[PlacedWork]) {
    let mut by_process = FxHashMap::<ProcessId, ProcessWork>::default();
    for placed in all_work {
        let own = by_process.entry(placed.work.stream.process).or_default();
        own.0.push(*placed);
    }
    for own in by_process.values_mut() {
        own.0.sort_by_key(|placed| placed.time.to);
    }
    for placed in all_work {
        link_to_launch(graph, placed, &by_process[&placed.work.stream.process]);
    }
    for track in &mut graph.tracks {
        let Some(work) = by_process.get(&track.actor.process(run)) else {
            continue;
        };
        for wait in &mut track.waits {
            if wait.class == WaitClass::Gpu {
                let cause = work.cause_of(wait);
                wait.edge = cause.map(|at| Edge::new(EdgeKind::Recorded, at.track, at.time));
            }
        }
    }
}

/// Work that starts long after its launch, just as another stream's has ended, is taken to have
/// waited for that stream too.
fn link_to_launch(graph: &mut WaitGraph, placed: &PlacedWork, process: &ProcessWork) {
    let start = placed.time.from;
    let launched = placed.work.launched.clamp(graph.window.from, start);
    let launcher = placed.work.launcher.map(Actor::Thread);
    let launcher = launcher.and_then(|actor| graph.track_ids.get(&actor));
    let mut causes = Vec::from_iter(launcher.map(|&track| Point {
        time: launched,
        track,
    }));
    let mut kind = EdgeKind::Recorded;
    if let (Some(other), _) = process.around(start)
        && other.wait_before.track != placed.wait_before.track
        && other.time.to > launched
        && start - launched > QUEUE_DELAY
        && start - other.time.to < LATENCY
    {
        causes.push(other.point(start));
        kind = EdgeKind::Handover;
    }
    graph.set_causes(placed.wait_before, kind, causes);
}
