//! The finding that threads which could run wait for a CPU: because there are too many of them, they
//! are bound to too few CPUs, other programs take those, or a container's quota stops them.

use std::collections::BTreeMap;

use kymo_store::{Nanos, ThreadId, TimeRange, TimeRangeSet};

use super::thread_group::ThreadGroup;
use crate::model::scope::Scope;
use crate::stacks::wait_class::WaitClass;
use crate::waits::graph::{Actor, Track, Wait, WaitGraph};
use crate::waits::replay::Treatment;

/// Threads that lack CPUs.
#[derive(Debug)]
pub struct Oversubscription {
    /// The threads that wait for a CPU.
    pub group: ThreadGroup,
    /// How long a CPU quota stopped the program, if that explains most of the cost.
    pub quota_throttled_ns: Option<u64>,
    pub(super) cost_ns: f64,
}

impl Oversubscription {
    /// Looks for waits for a CPU, if they add up to `min_ns`.
    pub(super) fn find(scope: &Scope, min_ns: f64) -> Option<Self> {
        let (model, run) = (scope.model, scope.model.run);
        let mut preempted = BTreeMap::<ThreadId, Vec<_>>::new();
        let mut total = Nanos::ZERO;
        for (graph, part) in scope.graphs() {
            for track in &graph.tracks {
                total += track.preempted.overlap(part.from, part.to);
                if let Some(thread) = track.actor.thread() {
                    preempted
                        .entry(thread)
                        .or_default()
                        .extend(track.preempted.pieces(part));
                }
            }
        }
        // Kymo's recorder takes a CPU from the program if that uses all, which is not the program's fault.
        let recorder_ns = scope.recorder_ns();
        let total_ns = total.as_f64() * scope.scale;
        if total_ns - recorder_ns < min_ns {
            return None;
        }
        let length = |ranges: &Vec<TimeRange>| ranges.iter().map(|one| one.length()).sum::<Nanos>();
        let longest = preempted.values().map(length).max()?;
        let waiting = preempted
            .iter()
            .filter(|(_, ranges)| length(ranges) > longest / 10);
        let threads = Vec::from_iter(waiting.map(|(thread, _)| *thread));

        let mut removed = scope.recording.clone();
        for (thread, mut ranges) in preempted {
            let set = removed.entry(Actor::Thread(thread)).or_default();
            ranges.extend(set.ranges());
            *set = TimeRangeSet::new(ranges);
        }
        // A rank that spins in a call keeps the CPU from the one that could end the call.
        let treat = |graph: &WaitGraph, track: &Track, wait: &Wait| {
            let (from, to) = (graph.window.from, graph.window.to);
            let is_crowded = track.preempted.overlap(from, to) > graph.window.length() / 4;
            match wait.class == WaitClass::Peer && is_crowded {
                true => Treatment::FreeTransfer,
                false => Treatment::Keep,
            }
        };
        let gain_ns = scope.gain(&removed, &treat) * (1.0 - recorder_ns / total_ns);
        // Threads that keep all of a machine's CPUs at work lose nothing by being more than those.
        let cost_ns = gain_ns.min(scope.max_gain(scope.host_cpus()));
        let throttled_ns = model.summary.counters.quota_throttled_ns(run);
        Some(Self {
            group: ThreadGroup::of(&threads, model)?,
            quota_throttled_ns: (throttled_ns as f64 > cost_ns / 2.0).then_some(throttled_ns),
            cost_ns,
        })
    }
}
