//! Builds the graph of waits from the intervals in a summary: one graph for the whole run, or one
//! for each stretch of it that was kept.
//!
//! This file lays out each track's waits. The files of edges then find who has ended them.

use std::collections::BTreeMap;

use kymo_store::{Nanos, ProcessId, Run, Thread, ThreadId, TimeRange, TimeRangeSet};
use rustc_hash::FxHashMap;

use super::graph::{Actor, Track, TrackId, Wait, WaitGraph, WaitId};
use super::rank_edges::{self, RankLinks};
use super::stream_edges::{self, PlacedWork};
use super::thread_edges::{self, Family};
use crate::aggregate::accumulators::Summary;
use crate::aggregate::interval::{Call, Content, Interval, StreamWork};
use crate::stacks::wait_class::WaitClass;

/// A recording with more pauses than this has graphs that reach across them.
const MAX_RECORDED_WINDOWS: usize = 64;

/// The graphs of the time that `summary` covers, in order.
pub fn graphs(run: &Run, summary: &Summary) -> Vec<WaitGraph> {
    let mut windows = summary.intervals.stretches(summary.extent(run));
    // Ranks miss different calls in a pause of the recording, so each side of it is matched by itself.
    if let Some(recorded) = run
        .windows
        .clone()
        .filter(|all| all.len() <= MAX_RECORDED_WINDOWS)
    {
        let recorded = TimeRangeSet::new(recorded);
        windows = windows
            .iter()
            .flat_map(|one| recorded.pieces(*one))
            .collect();
        windows.retain(|window| window.from < window.to);
    }
    let mut by_window = vec![Vec::new(); windows.len()];
    for interval in &summary.intervals.all {
        let first = windows.partition_point(|window| window.to <= interval.start);
        let later = windows.iter().zip(&mut by_window).skip(first);
        for (_, intervals) in later.take_while(|(window, _)| window.from <= interval.end) {
            intervals.push(interval);
        }
    }
    let family = Family::of(run, summary);
    // Each rank numbers its collectives from the first that was read.
    let are_numbers_common = summary.is_from_the_start(run) && run.windows.is_none();
    let build = |(window, intervals): (TimeRange, Vec<&Interval>)| {
        let mut builder = Builder::new(window);
        builder.add_tracks(run, summary, &intervals);
        let mut graph = builder.graph;
        graph.order = order_of(&graph);
        stream_edges::add(&mut graph, run, &builder.work);
        rank_edges::add(&mut graph, run, builder.links, are_numbers_common);
        thread_edges::add(&mut graph, run, &family);
        graph
    };
    windows.into_iter().zip(by_window).map(build).collect()
}

/// When a thread whose end was not recorded was last seen. It must not seem to work from then on.
fn last_seen(id: ThreadId, run: &Run, summary: &Summary) -> Option<Nanos> {
    let totals = &summary.profile.threads[id.index()];
    let seen = Nanos(totals.running_ns + totals.preempted_ns + totals.blocked_ns);
    let is_all_seen = run.windows.is_none() && summary.is_from_the_start(run);
    (is_all_seen && !seen.is_zero()).then(|| run.threads[id.index()].start.saturating_add(seen))
}

fn order_of(graph: &WaitGraph) -> Vec<WaitId> {
    let mut ends = Vec::new();
    for (track, own) in (0..).zip(&graph.tracks) {
        for (index, wait) in (0..).zip(&own.waits) {
            ends.push((wait.time.to, WaitId { track, index }));
        }
    }
    ends.sort_unstable();
    ends.into_iter().map(|(_, id)| id).collect()
}

/// What is known of one thread in a window.
#[derive(Default)]
struct ThreadIntervals {
    calls: Vec<(TimeRange, Call)>,
    sleeps: Vec<Wait>,
    spins: Vec<Wait>,
    preempted: Vec<TimeRange>,
}

struct Builder {
    graph: WaitGraph,
    links: RankLinks,
    work: Vec<PlacedWork>,
}

impl Builder {
    fn new(window: TimeRange) -> Self {
        Self {
            graph: WaitGraph {
                window,
                tracks: Vec::new(),
                track_ids: FxHashMap::default(),
                rendezvous: Vec::new(),
                order: Vec::new(),
            },
            links: RankLinks::default(),
            work: Vec::new(),
        }
    }

    fn add_tracks(&mut self, run: &Run, summary: &Summary, intervals: &[&Interval]) {
        let window = self.graph.window;
        let mut threads = FxHashMap::<ThreadId, ThreadIntervals>::default();
        let mut streams = BTreeMap::<_, Vec<_>>::new();
        let mut collectives = FxHashMap::default();
        for interval in intervals {
            let time = interval.range().within(window);
            match interval.content {
                Content::Call(call) => {
                    let own = threads.entry(call.thread).or_default();
                    own.calls.push((time, call));
                }
                Content::Asleep(thread, class) => {
                    let own = threads.entry(thread).or_default();
                    own.sleeps.push(Wait::new(class, time));
                }
                Content::Spinning(thread, class) => {
                    threads.entry(thread).or_default().spins.push(Wait {
                        is_spin: true,
                        ..Wait::new(class, time)
                    });
                }
                Content::Preempted(id) => threads.entry(id).or_default().preempted.push(time),
                Content::Work(work) => streams.entry(work.stream).or_default().push((time, work)),
                Content::GpuCollective { process, .. } => {
                    collectives.insert((process, time.from), interval.content);
                }
            }
        }
        for (id, thread) in ThreadId::enumerate(&run.threads) {
            let end = thread.end.or(run.process_of(id).end);
            let end = end.or_else(|| last_seen(id, run, summary));
            let life = TimeRange {
                from: thread.start,
                to: end.unwrap_or(Nanos::MAX),
            };
            let life = life.within(window);
            if life.from < life.to && thread.name != Thread::OWN {
                self.add_thread(id, life, threads.remove(&id).unwrap_or_default());
            }
        }
        for work in streams.into_values() {
            self.add_stream(work, &collectives);
        }
    }

    fn next_track(&self) -> TrackId {
        self.graph.tracks.len() as TrackId
    }

    fn push(&mut self, track: Track) {
        self.graph.track_ids.insert(track.actor, self.next_track());
        self.graph.tracks.push(track);
    }

    /// A recorded call says the most of a wait, and a spin the least. Each fills what those before
    /// it have left.
    fn add_thread(&mut self, id: ThreadId, life: TimeRange, mut known: ThreadIntervals) {
        known.calls.retain_mut(|(time, _)| {
            let is_inside = time.from <= life.to && time.to >= life.from;
            *time = time.within(life);
            is_inside
        });
        known.calls.sort_by_key(|(time, _)| (time.from, time.to));
        let mut waits: Vec<Wait> = Vec::new();
        let mut links = Vec::new();
        for (mut time, call) in known.calls.iter().copied() {
            if waits.last().is_none_or(|last| last.time != time) {
                time.from = time
                    .from
                    .max(waits.last().map_or(time.from, |last| last.time.to));
                if time.from > time.to {
                    continue;
                }
                waits.push(Wait {
                    call: Some(call.name),
                    bytes: call.bytes,
                    ..Wait::new(call.class, time)
                });
            }
            links.extend(call.link.map(|link| (time, link)));
        }
        // Where calls of a kind are recorded, samples add nothing but their blur.
        for class in [WaitClass::Peer, WaitClass::Gpu] {
            if waits.iter().any(|wait| wait.class == class) {
                known.spins.retain(|spin| spin.class != class);
            }
        }
        fill_in(&mut waits, &known.sleeps, life);
        fill_in(&mut waits, &known.spins, life);
        let before_start = TimeRange {
            from: self.graph.window.from,
            to: life.from,
        };
        if !before_start.length().is_zero() {
            waits.push(Wait::new(WaitClass::Start, before_start));
        }
        waits.sort_by_key(|wait| (wait.time.from, wait.time.to));
        waits.dedup_by(join_spin);

        let track = self.next_track();
        for (time, link) in links {
            let key = |wait: &Wait| (wait.time.from, wait.time.to);
            if let Ok(index) = waits.binary_search_by_key(&(time.from, time.to), key) {
                let index = index as u32;
                self.links.add_call(WaitId { track, index }, link);
            }
        }
        self.push(Track {
            actor: Actor::Thread(id),
            end: life.to,
            waits,
            preempted: TimeRangeSet::new(known.preempted),
        });
    }

    /// A stream waits between its stretches of work, and for other ranks inside a collective's kernel.
    fn add_stream(
        &mut self,
        mut all: Vec<(TimeRange, StreamWork)>,
        collectives: &FxHashMap<(ProcessId, Nanos), Content>,
    ) {
        all.sort_by_key(|(time, _)| time.from);
        let (track, stream) = (self.next_track(), all[0].1.stream);
        let mut waits = Vec::new();
        let mut end = self.graph.window.from;
        for (time, work) in all {
            let collective = collectives.get(&(stream.process, time.from));
            let time = time.within(TimeRange {
                from: end,
                to: Nanos::MAX,
            });
            let index = waits.len() as u32;
            let idle = TimeRange {
                from: end,
                to: time.from,
            };
            waits.push(Wait::new(WaitClass::Start, idle));
            self.work.push(PlacedWork {
                time,
                work,
                wait_before: WaitId { track, index },
            });
            if work.is_collective {
                waits.push(Wait::new(WaitClass::Peer, time));
                if let Some(content) = collective {
                    let index = index + 1;
                    self.links.add_kernel(WaitId { track, index }, content);
                }
            }
            end = time.to;
        }
        self.push(Track {
            actor: Actor::Stream(stream),
            end,
            waits,
            preempted: TimeRangeSet::default(),
        });
    }
}

/// Adds the pieces of the `more` waits that lie in `life`, and outside all `waits` so far.
fn fill_in(waits: &mut Vec<Wait>, more: &[Wait], life: TimeRange) {
    let taken = TimeRangeSet::new(waits.iter().map(|wait| wait.time).collect());
    let mut more = more.to_vec();
    more.sort_by_key(|wait| wait.time.from);
    let mut free = life;
    for wait in more {
        let time = wait.time.within(free);
        let pieces = taken.gaps(time).into_iter();
        waits.extend(pieces.map(|time| Wait { time, ..wait }));
        free.from = free.from.max(time.to);
    }
}

/// Joins `later` to `earlier` if they are one wait, which spins for a while and sleeps for the rest.
fn join_spin(later: &mut Wait, earlier: &mut Wait) -> bool {
    let is_one = later.class == earlier.class
        && later.time.from == earlier.time.to
        && later.call.or(earlier.call).is_none();
    if is_one {
        earlier.time.to = later.time.to;
        earlier.is_spin &= later.is_spin;
    }
    is_one
}
