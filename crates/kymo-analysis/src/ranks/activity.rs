//! Reads from the graph of waits when each rank of a job communicates, and when it waits for another.

use std::collections::BTreeMap;

use kymo_store::{Nanos, ThreadId, TimeRange, TimeRangeSet};

use crate::model::scope::Scope;
use crate::stacks::wait_class::WaitClass;
use crate::waits::graph::{Actor, Track, WaitGraph};

/// What one rank does within a scope's graphs.
#[derive(Default)]
pub struct RankActivity {
    /// The time in which it is alive.
    pub life: Nanos,
    /// The times in which it communicates and computes nothing.
    pub communicating: TimeRangeSet,
    /// The part of those in which another rank is late.
    pub waiting: TimeRangeSet,
    /// The thread that communicates the most, or else its main thread.
    pub thread: Option<ThreadId>,
}

#[derive(Default)]
struct Ranges {
    life: Vec<TimeRange>,
    communicating: Vec<TimeRange>,
    waiting: Vec<TimeRange>,
    by_thread: BTreeMap<ThreadId, Nanos>,
}

/// The activity of each rank that communicates. It is empty unless there are several.
pub fn activities(scope: &Scope) -> BTreeMap<u32, RankActivity> {
    let run = scope.model.run;
    let mut ranks = BTreeMap::<u32, Ranges>::new();
    for (graph, part) in scope.graphs() {
        let mut by_rank = BTreeMap::<u32, Vec<&Track>>::new();
        for track in &graph.tracks {
            if let Some(rank) = track.actor.rank(run) {
                by_rank.entry(rank).or_default().push(track);
            }
        }
        for (rank, tracks) in by_rank {
            add_tracks(ranks.entry(rank).or_default(), &tracks, graph, part);
        }
    }
    if ranks.len() < 2 || ranks.values().all(|own| own.communicating.is_empty()) {
        return BTreeMap::new();
    }
    let finish = |own: Ranges| {
        let life = TimeRangeSet::new(own.life);
        let lengths = life.ranges().iter().map(|time| Nanos(scope.seen_ns(*time)));
        let busiest = own.by_thread.iter().rev().max_by_key(|(_, time)| **time);
        RankActivity {
            life: lengths.sum(),
            communicating: TimeRangeSet::new(own.communicating),
            waiting: TimeRangeSet::new(own.waiting),
            thread: busiest.map(|(thread, _)| *thread),
        }
    };
    ranks
        .into_iter()
        .map(|(rank, own)| (rank, finish(own)))
        .collect()
}

fn add_tracks(own: &mut Ranges, tracks: &[&Track], graph: &WaitGraph, part: TimeRange) {
    // A collective that runs beside other kernels holds nothing up.
    let streams = tracks.iter().filter(|track| track.actor.thread().is_none());
    let computing = streams.flat_map(|track| track.work(graph.window.from));
    let computing = TimeRangeSet::new(computing.collect());
    for track in tracks {
        let born = track
            .waits
            .first()
            .filter(|wait| wait.class == WaitClass::Start);
        let life = TimeRange {
            from: born.map_or(part.from, |wait| wait.time.to),
            to: track.end,
        };
        own.life.push(life.within(part));
        let mut communicated = Nanos::ZERO;
        for wait in track
            .waits
            .iter()
            .filter(|wait| wait.class == WaitClass::Peer)
        {
            own.communicating
                .extend(computing.gaps(wait.time.within(part)));
            own.waiting
                .extend(computing.gaps(wait.lateness().within(part)));
            communicated += wait.time.length();
        }
        if let Actor::Thread(thread) = track.actor {
            *own.by_thread.entry(thread).or_default() += communicated;
        }
    }
}
