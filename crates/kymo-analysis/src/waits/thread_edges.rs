//! Adds the edges between the threads and the processes of one host to the graph of waits.
//!
//! Linux does not tell an unprivileged user who wakes whom. The start and the end of a thread name
//! the other side. For any other wait it is inferred: the waker was working when the wait ended, and
//! if it stopped just then, it has most likely handed over.

use std::collections::BTreeMap;

use kymo_store::{Nanos, ProcessId, Run, ThreadId, TimeRange};
use rustc_hash::FxHashMap;

use super::graph::{Actor, Edge, EdgeKind, Point, TrackId, Wait, WaitGraph, WaitId};
use crate::aggregate::accumulators::Summary;
use crate::stacks::activity::Activity;
use crate::stacks::wait_class::WaitClass;

/// How far the recorded end of a thread or a process may be from the waking that it causes.
const END_SLACK: Nanos = Nanos::from_millis(5);
/// A thread that hands over stops within this time, and within a tenth of the wait if that is more.
const MIN_HANDOVER_SLACK: Nanos = Nanos::from_micros(100);
/// Only so many of the threads that have last worked or ended are asked whether they have ended a wait.
const MAX_CANDIDATES: usize = 256;

/// How the threads and processes of a run are related.
pub struct Family {
    parents: Vec<Option<ProcessId>>,
    /// The main thread of each process, or any other if that was not recorded.
    mains: Vec<Option<ThreadId>>,
    /// Whether each thread is one that the recording has added.
    is_recording: Vec<bool>,
}

impl Family {
    pub fn of(run: &Run, summary: &Summary) -> Self {
        let mut latest_by_pid = FxHashMap::default();
        let mut parents = Vec::new();
        for (id, process) in ProcessId::enumerate(&run.processes) {
            parents.push(
                latest_by_pid
                    .get(&(process.host, process.parent_pid))
                    .copied(),
            );
            latest_by_pid.insert((process.host, process.pid), id);
        }
        let mut mains = vec![None; run.processes.len()];
        for (id, thread) in ThreadId::enumerate(&run.threads) {
            let main = &mut mains[thread.process.index()];
            if main.is_none() || run.is_main(thread) {
                *main = Some(id);
            }
        }
        let stacks = &summary.stacks;
        let is_recording = stacks
            .threads
            .iter()
            .zip(&run.threads)
            .map(|(stays, thread)| {
                let longest = stays.iter().max_by_key(|stay| stay.weight);
                let activity = longest.and_then(|stay| stacks.sites[stay.site].activity);
                activity == Some(Activity::Recording) && !run.is_main(thread)
            });
        Self {
            parents,
            mains,
            is_recording: is_recording.collect(),
        }
    }

    /// Whether `thread` was ended by the exit of its process, so that nobody has waited for it.
    fn ends_with_its_process(&self, thread: ThreadId, run: &Run) -> bool {
        let own = &run.threads[thread.index()];
        let main = self.mains[own.process.index()].filter(|main| *main != thread);
        let main_end = main.and_then(|main| run.threads[main.index()].end);
        main_end.is_some() && own.end >= main_end
    }

    /// The process that has started `thread`, and that may wait for its end.
    fn owner_of(&self, thread: ThreadId, run: &Run) -> Option<ProcessId> {
        let process = run.threads[thread.index()].process;
        match self.mains[process.index()] == Some(thread) {
            true => self.parents[process.index()],
            false => Some(process),
        }
    }
}

/// A time in which a thread worked without waiting.
#[derive(Clone, Copy)]
struct WorkInterval {
    time: TimeRange,
    track: TrackId,
    process: ProcessId,
    /// Whether the thread ever waits. One that never does is likely to have a job of its own.
    ever_waits: bool,
}

/// The threads that can wake each other: those of one rank, or of a program without ranks.
#[derive(Default)]
struct WakerCandidates {
    /// The intervals that have not begun yet, the earliest last.
    coming: Vec<WorkInterval>,
    /// The last interval of each thread that works, or has just stopped.
    recent: Vec<WorkInterval>,
}

impl WakerCandidates {
    fn advance_to(&mut self, time: Nanos) {
        while let Some(next) = self.coming.pop_if(|next| next.time.from < time) {
            self.recent.retain(|earlier| {
                earlier.track != next.track && earlier.time.to + END_SLACK >= next.time.from
            });
            if self.recent.len() == MAX_CANDIDATES {
                self.recent.remove(0);
            }
            self.recent.push(next);
        }
    }
}

pub fn add(graph: &mut WaitGraph, run: &Run, family: &Family) {
    let key = |process: ProcessId| {
        let process = &run.processes[process.index()];
        (process.host, process.job, process.rank)
    };
    let mut by_rank = BTreeMap::<_, WakerCandidates>::new();
    let mut ends = FxHashMap::<ProcessId, Vec<Point>>::default();
    for (track, own) in (0..).zip(&graph.tracks) {
        let Actor::Thread(thread) = own.actor else {
            continue;
        };
        let process = own.actor.process(run);
        let coming = &mut by_rank.entry(key(process)).or_default().coming;
        if family.is_recording[thread.index()] {
            continue;
        }
        let ever_waits = own.waits.iter().any(|wait| wait.class != WaitClass::Start);
        let work = own.work(graph.window.from).into_iter();
        coming.extend(work.map(|time| WorkInterval {
            time,
            track,
            process,
            ever_waits,
        }));
        if let Some(owner) = family.owner_of(thread, run)
            && own.end < graph.window.to
            && !family.ends_with_its_process(thread, run)
        {
            let time = own.end;
            ends.entry(owner).or_default().push(Point { time, track });
        }
    }
    for candidates in by_rank.values_mut() {
        let coming = &mut candidates.coming;
        coming.sort_by_key(|interval| std::cmp::Reverse(interval.time.from));
    }
    ends.values_mut().for_each(|points| points.sort_unstable());

    for position in 0..graph.order.len() {
        let id = graph.order[position];
        let (wait, actor) = (*graph.wait(id), graph.track(id.track).actor);
        let Actor::Thread(thread) = actor else {
            continue;
        };
        if wait.class.is_for_device_or_rank() {
            continue;
        }
        let process = actor.process(run);
        if link_to_ends(graph, id, ends.get(&process).map_or(&[], |points| points)) {
            continue;
        }
        let Some(candidates) = by_rank.get_mut(&key(process)) else {
            continue;
        };
        candidates.advance_to(wait.time.to);
        let others = candidates.recent.iter().filter(|one| one.track != id.track);
        let edge = match wait.class {
            WaitClass::Start => family
                .owner_of(thread, run)
                .and_then(|owner| creator(graph, family, owner, &wait, others)),
            _ => waker(&wait, process, graph.window, others),
        };
        if let Some(edge) = edge {
            graph.set_edge(id, edge);
        }
    }
}

/// Links a wait to the threads and the child processes that have ended during it, if the last of
/// those has ended it. `ends` has all of them, in order.
fn link_to_ends(graph: &mut WaitGraph, id: WaitId, ends: &[Point]) -> bool {
    let Wait { time, class, .. } = *graph.wait(id);
    let (kind, slack) = match class {
        // On a busy machine, the joiner may get a CPU long after the other's end.
        WaitClass::Join => (EdgeKind::Recorded, time.length()),
        WaitClass::Input | WaitClass::Outside => (EdgeKind::Handover, time.length() / 10),
        _ => return false,
    };
    let after = |moment: Nanos| ends.partition_point(|end| end.time < moment);
    let during = &ends[after(time.from)..after(time.to)];
    let mut causes = during[during.len().saturating_sub(MAX_CANDIDATES)..].to_vec();
    let distance = |end: &Point| end.time.abs_diff(time.to);
    // An end may be recorded a little after the waking.
    if let Some(next) = ends.get(after(time.to))
        && distance(next) < END_SLACK.min(slack)
        && causes.last().is_none_or(|last| distance(last) > END_SLACK)
    {
        causes.push(Point {
            time: time.to,
            ..*next
        });
    }
    causes.retain(|end| end.track != id.track);
    let max_distance = if class == WaitClass::Join {
        slack
    } else {
        END_SLACK.min(slack)
    };
    let is_ended = time.to < graph.window.to
        && causes
            .last()
            .is_some_and(|last| distance(last) <= max_distance);
    if is_ended {
        graph.set_causes(id, kind, causes);
    }
    is_ended
}

/// The thread of the process `owner` that has started another. That is its main thread, unless only
/// others were working about then.
fn creator<'a>(
    graph: &WaitGraph,
    family: &Family,
    owner: ProcessId,
    wait: &Wait,
    others: impl Iterator<Item = &'a WorkInterval>,
) -> Option<Edge> {
    let main = family.mains[owner.index()].map(Actor::Thread);
    let main = main.and_then(|actor| graph.track_ids.get(&actor)).copied();
    let born = wait.time.to;
    let near = others.filter(|one| one.process == owner);
    let latest = near.max_by_key(|one| {
        let is_main = Some(one.track) == main && one.time.to + END_SLACK >= born;
        (is_main, one.ever_waits, one.time.to.min(born))
    });
    Some(match latest {
        Some(one) => Edge::new(EdgeKind::Recorded, one.track, one.time.to.min(born)),
        None => Edge::new(EdgeKind::Recorded, main?, born),
    })
}

/// The thread among `others` that has most likely ended the `wait` of a thread of `process`.
fn waker<'a>(
    wait: &Wait,
    process: ProcessId,
    window: TimeRange,
    others: impl Iterator<Item = &'a WorkInterval>,
) -> Option<Edge> {
    let (end, length) = (wait.time.to, wait.time.length());
    let mut slack = (length / 10).clamp(MIN_HANDOVER_SLACK, END_SLACK);
    if wait.is_spin {
        slack = slack.max(length.min(END_SLACK));
    }
    let mut best = None;
    for other in others.filter(|other| other.time.to + slack >= end) {
        let overlap = other.time.within(wait.time).length();
        let is_sibling = other.process == process;
        let has_stopped = other.time.to < window.to && other.time.to.abs_diff(end) <= slack;
        let has_worked = overlap > length / 4;
        let is_possible = match wait.class {
            // Taking a free lock takes time too, and looks like a spin.
            WaitClass::Lock if wait.is_spin => is_sibling && has_worked,
            WaitClass::Lock | WaitClass::Gil | WaitClass::Barrier => is_sibling,
            WaitClass::Signal => is_sibling || has_worked || has_stopped,
            WaitClass::TimedSignal => has_stopped || (is_sibling && has_worked),
            WaitClass::Join => has_worked,
            WaitClass::Input => has_stopped || (!is_sibling && has_worked),
            _ => false,
        };
        // A thread that releases a lock or a barrier goes on working, so its stop says nothing there.
        let is_message = matches!(
            wait.class,
            WaitClass::Signal | WaitClass::TimedSignal | WaitClass::Input
        );
        let is_handover = is_message && has_stopped;
        let likelihood = (is_handover, is_sibling, overlap);
        if is_possible && best.as_ref().is_none_or(|(most, _)| likelihood > *most) {
            let kind = if is_handover {
                EdgeKind::Handover
            } else {
                EdgeKind::Overlap
            };
            best = Some((
                likelihood,
                Edge::new(kind, other.track, other.time.to.min(end)),
            ));
        }
    }
    best.map(|(_, edge)| edge)
}
