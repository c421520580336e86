//! Runs a graph of waits again with one cause repaired, to see how much sooner the program would end.
//!
//! Each track does its work in the same order. A wait ends once the track has reached it and all
//! that it depends on has happened, and then takes its *transfer* time, as that of a message.

use kymo_store::{Nanos, TimeRange, TimeRangeSet};
use rustc_hash::{FxHashMap, FxHashSet};

use super::graph::{Actor, Point, Track, Wait, WaitGraph};

/// What a repair does to one wait.
#[derive(Clone, Copy, PartialEq)]
pub enum Treatment {
    Keep,
    /// The other side is always ready.
    NobodyLate,
    /// The transfer takes no time.
    FreeTransfer,
    /// The wait is gone.
    Remove,
}

/// A change to a program.
pub struct Repair<'a> {
    /// The times of each actor that are cut out.
    pub removed: &'a FxHashMap<Actor, TimeRangeSet>,
    pub treat: &'a dyn Fn(&WaitGraph, &Track, &Wait) -> Treatment,
}

/// How far a rendezvous has been replayed.
#[derive(Clone, Copy, Default)]
struct Arrived {
    count: usize,
    latest: Nanos,
}

struct Replay<'a> {
    graph: &'a WaitGraph,
    range: TimeRange,
    removed: Vec<Option<&'a TimeRangeSet>>,
    /// For each track, the new end of each wait that has been replayed.
    new_ends: Vec<Vec<Nanos>>,
    arrived: Vec<Arrived>,
}

/// When the `awaited` actors would be done with `range` after `repair`. `root` is the one among them
/// whose last wait counts even if it was for nobody, as the program ends with it.
pub fn finish_time(
    graph: &WaitGraph,
    range: TimeRange,
    repair: &Repair,
    awaited: &FxHashSet<Actor>,
    root: Option<Actor>,
) -> Nanos {
    let removed = graph
        .tracks
        .iter()
        .map(|own| repair.removed.get(&own.actor));
    let mut replay = Replay {
        graph,
        range,
        removed: removed.collect(),
        new_ends: vec![Vec::new(); graph.tracks.len()],
        arrived: vec![Arrived::default(); graph.rendezvous.len()],
    };
    for &id in &graph.order {
        let wait = graph.wait(id);
        let end = if wait.time.to <= range.from || wait.time.from >= range.to {
            replay.clamped(wait.time.to)
        } else {
            let treatment = (repair.treat)(graph, graph.track(id.track), wait);
            replay.new_end(id.track, wait, treatment)
        };
        replay.new_ends[id.track as usize].push(end);
    }

    let mut finish = range.from;
    for (track, own) in (0..).zip(&graph.tracks) {
        let mut time = own.end.min(range.to);
        // A track that is still waiting at the end is done when it begins to wait.
        if let Some(wait) = own.last_wait(time)
            && wait.time.to >= time
            && (Some(own.actor) != root || wait.lateness().to >= time)
        {
            time = wait.time.from;
        }
        if awaited.contains(&own.actor) {
            finish = finish.max(replay.new_time(Point { time, track }));
        }
    }
    finish
}

impl Replay<'_> {
    fn clamped(&self, time: Nanos) -> Nanos {
        time.clamp(self.range.from, self.range.to)
    }

    /// How long the time from `from` to `to` takes on a track, without what is cut out.
    fn length(&self, track: u32, from: Nanos, to: Nanos) -> Nanos {
        let removed = self.removed[track as usize].map(|set| set.overlap(from, to));
        to.saturating_sub(from) - removed.unwrap_or_default()
    }

    /// When a moment would be reached.
    fn new_time(&self, Point { time, track }: Point) -> Nanos {
        let time = self.clamped(time);
        let new_ends = &self.new_ends[track as usize];
        let replayed = &self.graph.track(track).waits[..new_ends.len()];
        let ended = replayed.partition_point(|wait| {
            wait.time.from < self.range.to && self.clamped(wait.time.to) <= time
        });
        let (end, new_end) = match ended.checked_sub(1) {
            Some(last) => (self.clamped(replayed[last].time.to), new_ends[last]),
            None => (self.range.from, self.range.from),
        };
        new_end + self.length(track, end, time)
    }

    fn new_end(&mut self, track: u32, wait: &Wait, treatment: Treatment) -> Nanos {
        let mut time = self.new_time(Point {
            time: wait.time.from,
            track,
        });
        if matches!(treatment, Treatment::Keep | Treatment::FreeTransfer) {
            time = time.max(self.ready_time(wait));
        }
        if matches!(treatment, Treatment::Keep | Treatment::NobodyLate) {
            let (from, to) = (wait.lateness().to, wait.time.to);
            time += self.length(track, self.clamped(from), self.clamped(to));
        }
        time
    }

    /// When all that `wait` depends on would have happened.
    fn ready_time(&mut self, wait: &Wait) -> Nanos {
        let Some(edge) = wait.edge else {
            return Nanos::ZERO;
        };
        let Some(index) = edge.rendezvous.map(|index| index as usize) else {
            return self.new_time(edge.cause);
        };
        // The waits of a rendezvous come in order of their ends, so each arrival is looked up once.
        let mut arrived = self.arrived[index];
        for &arrival in &self.graph.rendezvous[index].arrivals[arrived.count..] {
            if arrival.time > edge.cause.time {
                break;
            }
            arrived.latest = arrived.latest.max(self.new_time(arrival));
            arrived.count += 1;
        }
        self.arrived[index] = arrived;
        arrived.latest
    }
}
