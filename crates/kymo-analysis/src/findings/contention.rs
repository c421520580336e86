//! The findings that threads which could work side by side take turns at a lock, or at Python's
//! global interpreter lock. Their cost is the gain of a replay in which nobody waits for it.

use std::collections::{BTreeMap, BTreeSet};

use kymo_store::{Nanos, ProcessId, ThreadId};

use super::thread_group::ThreadGroup;
use crate::aggregate::accumulators::stack_timeline::StayKind;
use crate::model::blame::{Blame, Culprit};
use crate::model::scope::Scope;
use crate::stacks::wait_class::WaitClass;
use crate::waits::graph::{Track, Wait, WaitGraph};
use crate::waits::replay::Treatment;

/// So many of the holder's samples stand for all in one wait, as many threads may wait at once.
const MAX_SAMPLES_IN_WAIT: usize = 64;

/// Threads that wait for a lock.
#[derive(Debug)]
pub struct Contention {
    /// The threads that wait, and those that they wait for.
    pub group: ThreadGroup,
    /// The time that they have waited, added up.
    pub waited_ns: u64,
    /// Where they have waited.
    pub waiter: Option<Culprit>,
    /// What the holders ran meanwhile.
    pub holder: Option<Culprit>,
    pub(super) cost_ns: f64,
}

/// Whether the holder spent `wait` waiting for input, as a server's threads do that take turns at `accept`.
fn is_holder_idle(graph: &WaitGraph, wait: &Wait) -> bool {
    let own = wait
        .edge
        .and_then(|edge| graph.track(edge.cause.track).last_wait(edge.cause.time));
    own.is_some_and(|own| {
        let overlap = own.time.within(wait.time).length();
        own.class == WaitClass::Input && overlap > own.time.length().min(wait.time.length()) / 2
    })
}

impl Contention {
    /// Looks for waits of `class`, if they add up to `min_ns`.
    pub(super) fn find(scope: &Scope, class: WaitClass, min_ns: f64) -> Option<Self> {
        let (model, stacks) = (scope.model, &scope.model.summary.stacks);
        let mut waiters = BTreeMap::<ProcessId, BTreeSet<ThreadId>>::new();
        for track in scope.graphs().flat_map(|(graph, _)| &graph.tracks) {
            if track.waits.iter().any(|wait| wait.class == class) {
                let own = waiters.entry(track.actor.process(model.run)).or_default();
                own.extend(track.actor.thread());
            }
        }
        // Where all threads spin at once, none is seen to hold the lock.
        let is_contended = |graph: &WaitGraph, track: &Track, wait: &Wait| {
            let has_rivals = || waiters[&track.actor.process(model.run)].len() > 1;
            wait.class == class
                && (wait.edge.is_some() || has_rivals())
                && !is_holder_idle(graph, wait)
        };

        let mut threads = BTreeSet::new();
        let mut waited = Nanos::ZERO;
        let mut holders = Blame::default();
        for (graph, part) in scope.graphs() {
            for track in &graph.tracks {
                for wait in track
                    .waits
                    .iter()
                    .filter(|wait| is_contended(graph, track, wait))
                {
                    let time = wait.time.within(part);
                    if time.length().is_zero() {
                        continue;
                    }
                    waited += time.length();
                    let holder = wait
                        .edge
                        .and_then(|edge| graph.track(edge.cause.track).actor.thread());
                    threads.extend(track.actor.thread().into_iter().chain(holder));
                    let stays = holder.map_or(&[][..], |id| stacks.stays(id, time));
                    let stride = stays.len().div_ceil(MAX_SAMPLES_IN_WAIT).max(1);
                    for stay in stays.iter().step_by(stride) {
                        let site = model.site(stay.site);
                        if site.wait != Some(class) && site.is_work() {
                            holders.add(
                                stay.site,
                                (stay.weight * stride as u64).min(time.length()).as_f64(),
                                time,
                            );
                        }
                    }
                }
            }
        }
        let waited_ns = waited.as_f64() * scope.scale;
        if waited_ns < min_ns {
            return None;
        }
        let gain_ns = scope.gain_of_waits(&|graph, track, wait| match is_contended(
            graph, track, wait,
        ) {
            true => Treatment::Remove,
            false => Treatment::Keep,
        });
        let mut waits = Blame::default();
        for (_, stay) in scope.all_stays() {
            let site = model.site(stay.site);
            if site.wait == Some(class) && (stay.kind != StayKind::Running || site.spin().is_some())
            {
                waits.add(stay.site, stay.weight.as_f64(), stay.range());
            }
        }
        let (waiter, holder) = (waits.culprit(&stacks.sites), holders.culprit(&stacks.sites));
        // Threads that take their work from one queue would also share it out anew, which a replay
        // does not do. They are in the same loop, whether they hold the lock or wait for it.
        let is_one_loop = waiter
            .as_ref()
            .zip(holder.as_ref())
            .is_some_and(|(waiter, holder)| {
                let function = waiter.line().function;
                holder.stack.iter().any(|frame| frame.function == function)
            });
        let shared_ns = if is_one_loop {
            waited_ns / threads.len() as f64
        } else {
            0.0
        };
        Some(Self {
            group: ThreadGroup::of(&Vec::from_iter(threads), model)?,
            waited_ns: waited_ns as u64,
            waiter,
            holder,
            cost_ns: gain_ns
                .max(shared_ns)
                .min(scope.max_gain(scope.allowed_cpus())),
        })
    }
}
