//! Adds the edges between the ranks of a job to the graph of waits. MPI, OpenSHMEM and NCCL are
//! treated alike: a receive waits for its send, and a collective for the last rank to arrive.

use std::collections::BTreeMap;

use kymo_store::{Nanos, Run, TimeRange};
use rustc_hash::{FxHashMap, FxHashSet};

use super::graph::{Collective, CollectiveName, Edge, EdgeKind, Point, TrackId, WaitGraph, WaitId};
use crate::aggregate::interval::{Content, Link};
use crate::stacks::wait_class::WaitClass;

/// A shorter call is not taken to have waited for anyone that it does not name.
const MIN_INFERRED: Nanos = Nanos::from_micros(20);
/// How many of the other ranks' last calls are asked whether they have ended such a wait.
const MAX_CANDIDATES: usize = 64;

/// One rank's call of a collective.
#[derive(Clone, Copy)]
struct CollectiveCall {
    communicator: u32,
    sequence: u64,
    wait: WaitId,
}

/// The waits that name their other sides.
#[derive(Default)]
pub struct RankLinks {
    sends: Vec<(u64, WaitId)>,
    /// The messages that each wait has received. Those of one wait are next to each other.
    receives: Vec<(u64, WaitId)>,
    collectives: Vec<CollectiveCall>,
    kernels: BTreeMap<u64, (Collective, Vec<WaitId>)>,
}

impl RankLinks {
    pub fn add_call(&mut self, wait: WaitId, link: Link) {
        match link {
            Link::Send(message) => self.sends.push((message, wait)),
            Link::Receive(message) => self.receives.push((message, wait)),
            Link::Collective {
                communicator,
                sequence,
            } => self.collectives.push(CollectiveCall {
                communicator,
                sequence,
                wait,
            }),
        }
    }

    pub fn add_kernel(&mut self, wait: WaitId, content: &Content) {
        if let Content::GpuCollective {
            id,
            bytes,
            operation,
            ..
        } = *content
        {
            let collective = Collective {
                name: CollectiveName::Gpu(operation),
                bytes,
                end: Nanos::ZERO,
            };
            let (_, waits) = self.kernels.entry(id).or_insert((collective, Vec::new()));
            waits.push(wait);
        }
    }
}

fn job_of(graph: &WaitGraph, run: &Run, track: TrackId) -> u64 {
    run.processes[graph.track(track).actor.process(run).index()].job
}

fn start_of(graph: &WaitGraph, wait: WaitId) -> Point {
    Point {
        time: graph.wait(wait).time.from,
        track: wait.track,
    }
}

/// `are_numbers_common` says whether all ranks have counted their collectives from the same one.
pub fn add(graph: &mut WaitGraph, run: &Run, mut links: RankLinks, are_numbers_common: bool) {
    let mut sends = FxHashMap::default();
    for &(message, wait) in &links.sends {
        sends.insert((job_of(graph, run, wait.track), message), wait);
    }
    let mut named = FxHashSet::default();
    for received in links.receives.chunk_by(|a, b| a.1 == b.1) {
        let wait = received[0].1;
        let (job, end) = (job_of(graph, run, wait.track), graph.wait(wait).time.to);
        let mut causes = Vec::new();
        for (message, _) in received {
            if let Some(&send) = sends.get(&(job, *message)) {
                // Clocks of two hosts may differ by more than a message takes.
                let mut cause = start_of(graph, send);
                cause.time = cause.time.min(end);
                causes.push(cause);
            }
        }
        graph.set_causes(wait, EdgeKind::Message, causes);
        named.insert(wait);
    }

    let communicator =
        |call: &CollectiveCall| (job_of(graph, run, call.wait.track), call.communicator);
    links.collectives.sort_by_key(communicator);
    let by_communicator = links
        .collectives
        .chunk_by(|a, b| communicator(a) == communicator(b));
    let lengths = Vec::from_iter(by_communicator.map(<[_]>::len));
    let mut rest = &mut links.collectives[..];
    for length in lengths {
        let (calls, later) = rest.split_at_mut(length);
        rest = later;
        if !are_numbers_common {
            renumber(graph, calls);
        }
        match_collectives(graph, calls);
    }
    for (collective, waits) in links.kernels.values() {
        link_collective(graph, *collective, waits);
    }
    infer_the_rest(graph, run, &named);
}

/// Gives the calls of one communicator common numbers. All ranks leave its longest call together.
fn renumber(graph: &WaitGraph, calls: &mut [CollectiveCall]) {
    let time = |call: &CollectiveCall| graph.wait(call.wait).time;
    // Some ranks may not have reached a call that goes on beyond the window.
    let ended = calls
        .iter()
        .map(time)
        .filter(|time| time.to < graph.window.to);
    let Some(longest) = ended.max_by_key(|time| time.length()) else {
        return;
    };
    for own in calls.chunk_by_mut(|a, b| a.wait.track == b.wait.track) {
        let nearest = own
            .iter()
            .min_by_key(|call| time(call).to.abs_diff(longest.to));
        let offset = nearest.map_or(0, |call| call.sequence);
        for call in own {
            call.sequence = call.sequence.wrapping_sub(offset);
        }
    }
}

fn match_collectives(graph: &mut WaitGraph, calls: &mut [CollectiveCall]) {
    calls.sort_by_key(|call| call.sequence);
    for one in calls.chunk_by(|a, b| a.sequence == b.sequence) {
        let waits = Vec::from_iter(one.iter().map(|call| call.wait));
        let Some(name) = graph.wait(waits[0]).call else {
            continue;
        };
        let sizes = waits.iter().map(|wait| graph.wait(*wait).bytes);
        let collective = Collective {
            name: CollectiveName::Call(name),
            bytes: sizes.max().unwrap_or(0),
            end: Nanos::ZERO,
        };
        link_collective(graph, collective, &waits);
    }
}

/// Each rank waits for the last that arrived before it left. In a broadcast that need not be all.
fn link_collective(graph: &mut WaitGraph, mut collective: Collective, waits: &[WaitId]) {
    let ends = waits.iter().map(|wait| graph.wait(*wait).time.to);
    collective.end = ends.max().unwrap_or_default();
    if waits.len() < 2 {
        return;
    }
    let arrivals = waits.iter().map(|wait| start_of(graph, *wait)).collect();
    let index = graph.add_rendezvous(arrivals);
    graph.rendezvous[index as usize].collective = Some(collective);
    for &wait in waits {
        let arrivals = &graph.rendezvous[index as usize].arrivals;
        let end = graph.wait(wait).time.to;
        let arrived = arrivals.partition_point(|arrival| arrival.time <= end);
        let edge = Edge {
            cause: arrivals[arrived - 1],
            kind: EdgeKind::Collective,
            rendezvous: Some(index),
        };
        graph.set_edge(wait, edge);
    }
}

/// A time in which a rank did not communicate.
struct Absence {
    time: TimeRange,
    track: TrackId,
}

/// The times between the communication of each track that has any, in order of their ends.
fn absences(graph: &WaitGraph) -> Vec<Absence> {
    let mut all = Vec::new();
    for (track, own) in (0..).zip(&graph.tracks) {
        let communicating = own.waiting(|wait| wait.class == WaitClass::Peer);
        if !communicating.ranges().is_empty() {
            let gaps = communicating.gaps(graph.window).into_iter();
            let long = gaps.filter(|time| time.length() >= MIN_INFERRED);
            all.extend(long.map(|time| Absence { time, track }));
        }
    }
    all.sort_by_key(|absence| absence.time.to);
    all
}

/// Finds a cause for the waits that name none, such as a send that waits for its receiver, and for
/// those that go on beyond the window. It is the rank that came back to communicate during the wait,
/// after being away for the most of it.
fn infer_the_rest(graph: &mut WaitGraph, run: &Run, receives: &FxHashSet<WaitId>) {
    let absences = absences(graph);
    for position in 0..graph.order.len() {
        let id = graph.order[position];
        let wait = *graph.wait(id);
        if wait.class != WaitClass::Peer || wait.time.length() < MIN_INFERRED {
            continue;
        }
        let is_known = wait.edge.is_some() || receives.contains(&id);
        if is_known && wait.time.to < graph.window.to {
            continue;
        }
        let rank = graph.track(id.track).actor.rank(run);
        let ended = absences.partition_point(|absence| absence.time.to <= wait.time.to);
        let recent = absences[..ended].iter().rev().take(MAX_CANDIDATES);
        let overlap = |absence: &&Absence| absence.time.within(wait.time).length();
        let others = recent.filter(|absence| graph.track(absence.track).actor.rank(run) != rank);
        if let Some(absence) = others.max_by_key(overlap)
            && overlap(&absence) > wait.time.length() / 2
            && wait.lateness().to < absence.time.to
        {
            graph.set_edge(
                id,
                Edge::new(EdgeKind::Overlap, absence.track, absence.time.to),
            );
        }
    }
}
