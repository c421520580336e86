//! Traces the critical path backwards through a graph of waits.
//!
//! The walk stays on a thread or a GPU stream until it meets a wait for which someone was late. It
//! then passes to them, since only their work could have made the wait shorter.

use std::cmp::Reverse;

use kymo_store::{Nanos, Run, TimeRange};

use super::graph::{Actor, Track, TrackId, Wait, WaitGraph};
use crate::stacks::wait_class::WaitClass;

/// Tracks may seem to wait for each other. After this many handovers at one instant, the wait is
/// taken as the last one's own.
const MAX_HANDOVERS_AT_ONCE: u32 = 8;
/// A thread that works for under one part in this many of its life is mostly idle.
const IDLE_PART: u64 = 20;

/// A stretch of the critical path that lies on one thread or stream.
#[derive(Clone, Copy, Debug)]
pub struct Segment {
    pub actor: Actor,
    pub time: TimeRange,
    /// The kind of wait, if it is one that nobody else was late for.
    pub wait: Option<WaitClass>,
    /// Whether the path came here by an inferred edge.
    pub is_inferred: bool,
}

fn work_of(track: &Track, window: TimeRange) -> Nanos {
    let waited: Nanos = track.waits.iter().map(|wait| wait.time.length()).sum();
    (track.end - window.from).saturating_sub(waited)
}

/// The critical path through `graph`, in order of time. `is_last` says whether the run ends there.
pub fn critical_path(graph: &WaitGraph, run: &Run, is_last: bool) -> Vec<Segment> {
    let tracks = || (0..).zip(&graph.tracks);
    let work = |track: &Track| work_of(track, graph.window);
    // Ranks come before other processes, as a launcher outlives its ranks and does not wait for them
    // in a way that shows.
    let last_main = tracks().max_by_key(|(id, track)| {
        let thread = track.actor.thread().map(|id| &run.threads[id.index()]);
        let is_main = thread.is_some_and(|thread| run.is_main(thread));
        let is_rank = track.actor.rank(run).is_some();
        (is_main, thread.is_some(), is_rank, track.end, Reverse(*id))
    });
    let Some((mut root, _)) = last_main else {
        return Vec::new();
    };
    // A host that runs ahead of its GPU may not wait for it in the whole window.
    let is_saturated = |track: &Track| {
        let length = graph.window.length();
        track.actor.thread().is_none() && !is_last && work(track) > length - length / 10
    };
    if let Some((stream, _)) = tracks().find(|(_, track)| is_saturated(track)) {
        root = stream;
    }
    let path = walk_from(graph, root);

    // The main thread of a server only sleeps. What is worth knowing is then on its busiest thread.
    let on_path = |waits: bool| {
        let chosen = path
            .iter()
            .filter(|segment| segment.wait.is_some() == waits);
        chosen.map(|segment| segment.time.length()).sum::<Nanos>()
    };
    let busiest = tracks().max_by_key(|(_, track)| work(track));
    match busiest {
        Some((id, track))
            if track.actor.rank(run).is_none()
                && on_path(true) > on_path(false)
                && work(track) > on_path(false) * 2 =>
        {
            let mut other = walk_from(graph, id);
            let rest = TimeRange {
                from: track.end,
                to: Nanos::MAX,
            };
            for mut segment in path {
                segment.time = segment.time.within(rest);
                other.extend((!segment.time.length().is_zero()).then_some(segment));
            }
            other
        }
        _ => path,
    }
}

fn walk_from(graph: &WaitGraph, root: TrackId) -> Vec<Segment> {
    let mut walk = Walk {
        graph,
        segments: Vec::new(),
        track: root,
        time: graph.track(root).end,
        is_inferred: false,
        handovers_at_once: 0,
        last_followed: None,
        work: Vec::from_iter(graph.tracks.iter().map(|one| work_of(one, graph.window))),
    };
    while walk.time > graph.window.from {
        match graph.track(walk.track).last_wait(walk.time) {
            Some(wait) => walk.pass_wait(wait, root),
            None => walk.go_back_to(graph.window.from, None),
        }
    }
    walk.segments.reverse();
    walk.segments
}

struct Walk<'a> {
    graph: &'a WaitGraph,
    segments: Vec<Segment>,
    /// The track that the walk is on.
    track: TrackId,
    /// How far back the walk has come.
    time: Nanos,
    /// Whether the walk came to its track by an inferred edge.
    is_inferred: bool,
    handovers_at_once: u32,
    /// The wait of a working track that the walk has last left for its cause, and that track.
    last_followed: Option<(TrackId, &'a Wait)>,
    /// The time in which each track works.
    work: Vec<Nanos>,
}

impl<'a> Walk<'a> {
    /// Puts the time since `start` on the path, as work or as a part of `wait`.
    fn go_back_to(&mut self, start: Nanos, wait: Option<&Wait>) {
        if start < self.time {
            self.segments.push(Segment {
                actor: self.graph.track(self.track).actor,
                time: TimeRange {
                    from: start,
                    to: self.time,
                },
                wait: wait.map(|wait| wait.class),
                is_inferred: self.is_inferred,
            });
            self.time = start;
            self.handovers_at_once = 0;
        }
    }

    fn is_mostly_idle(&self) -> bool {
        let track = self.graph.track(self.track);
        let life = track.end - self.graph.window.from;
        track.actor.thread().is_some() && self.work[self.track as usize] < life / IDLE_PART
    }

    /// Goes back to the current track's `wait`, and on to whoever was late for it.
    fn pass_wait(&mut self, wait: &'a Wait, root: TrackId) {
        self.go_back_to(wait.time.to, None);
        let lateness = wait.lateness();
        if let Some(edge) = wait.edge
            && !lateness.length().is_zero()
            && edge.cause.track != self.track
            && self.handovers_at_once < MAX_HANDOVERS_AT_ONCE
        {
            self.go_back_to(lateness.to, Some(wait));
            if wait.class == WaitClass::Peer {
                // A late rank holds the others up whatever it does, even if it sleeps.
                self.last_followed = None;
            } else if !self.is_mostly_idle() || self.last_followed.is_none() {
                self.last_followed = Some((self.track, wait));
            }
            self.track = edge.cause.track;
            self.is_inferred = edge.kind.is_inferred();
            self.handovers_at_once += 1;
            return;
        }
        // A helper that has only happened to wake was not waited for, so its sleep holds nobody up.
        if let Some((track, earlier)) = self.last_followed
            && self.is_mostly_idle()
            && wait.time.from < earlier.time.from
            && wait.class != WaitClass::Start
        {
            self.track = track;
            self.last_followed = None;
            self.go_back_to(earlier.time.from, Some(earlier));
            return;
        }
        // Where a track's creator is unknown, the path goes on where it began.
        if wait.class == WaitClass::Start && wait.edge.is_none() && self.track != root {
            self.track = root;
            self.handovers_at_once += 1;
            if self.handovers_at_once < MAX_HANDOVERS_AT_ONCE {
                return;
            }
        }
        self.go_back_to(wait.time.from, Some(wait));
    }
}
