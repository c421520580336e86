//! The chain of work that ends last. It is followed backwards, from each wait to whoever has ended it.
//!
//! The kernel does not tell an unprivileged user who wakes whom. A join, a child's end, a message and a
//! stream's work name the other side. Otherwise it is the one that has itself waited the least meanwhile.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use kymo_store::{Nanos, ProcessId, Run, Stretches, Thread, ThreadId, Window};
use rustc_hash::FxHashMap;

use crate::Summary;
use crate::waits::class::Cause;
use crate::waits::intervals::{Actor, QUEUED_NS, Stay};

/// How far the recorded end of a thread or a process may be from the waking that it causes.
const SLACK_NS: u64 = 5_000_000;
/// Only so many of a process's threads are asked whether they have ended a wait.
const MOST_PEERS: usize = 256;

/// The time that one actor has on the path.
#[derive(Clone, Copy, Default)]
pub struct Leg {
    /// All of it.
    pub total_ns: u64,
    /// In waits that nothing recorded has ended, and in communication.
    pub waiting_ns: u64,
}

/// It adds up to the time that was read.
#[derive(Default)]
pub struct CriticalPath {
    /// The longest first.
    pub legs: Vec<(Actor, Leg)>,
    /// How often it passes from one actor to another.
    pub handovers: u64,
}

#[derive(Default)]
struct Waits {
    /// In order, and apart.
    all: Vec<Stay>,
    covered: Stretches,
    /// Whether it ever waits for another thread or rank.
    is_cooperating: bool,
}

struct Walk<'a> {
    run: &'a Run,
    window: Window,
    waits: Vec<Waits>,
    /// By process, and then by their ends.
    work: FxHashMap<ProcessId, Vec<Stay>>,
    threads: Vec<Vec<ThreadId>>,
    children: Vec<Vec<ThreadId>>,
    /// By process, those that live the longest.
    peers: Vec<Vec<ThreadId>>,
    mains: Vec<Option<ThreadId>>,
    parents: Vec<Option<ProcessId>>,
    /// By job and rank, a thread that communicates.
    ranks: BTreeMap<(u64, u32), ThreadId>,
}

impl CriticalPath {
    /// That of what `summary` has read.
    pub fn of(run: &Run, summary: &Summary) -> Self {
        let walk = Walk::new(run, summary);
        let (mut legs, mut handovers, seen) = (BTreeMap::<_, Leg>::new(), 0, summary.seen(run));
        let mut last = None;
        walk.follow(|actor, from, to, is_waiting| {
            let (leg, time) = (
                legs.entry(actor).or_default(),
                seen.overlap(Nanos(from), Nanos(to)).0,
            );
            leg.total_ns += time;
            leg.waiting_ns += if is_waiting { time } else { 0 };
            handovers += u64::from(last.replace(actor).is_some_and(|it| it != actor));
        });
        let mut legs = Vec::from_iter(legs.into_iter().filter(|it| it.1.total_ns > 0));
        legs.sort_by_key(|it| Reverse(it.1.total_ns));
        Self { legs, handovers }
    }
}

/// A long wait that ends just as another thread begins to wait for its own was ended by that thread.
fn is_answer(wait: Stay, since: u64) -> bool {
    100 * wait.end.abs_diff(since).max(SLACK_NS / 10) < wait.end - wait.start
}

impl<'a> Walk<'a> {
    fn new(run: &'a Run, summary: &Summary) -> Self {
        let count = run.processes.len();
        let mut walk = Self {
            run,
            window: summary.extent(run),
            waits: run.threads.iter().map(|_| Waits::default()).collect(),
            work: FxHashMap::default(),
            threads: vec![Vec::new(); count],
            children: vec![Vec::new(); count],
            peers: Vec::new(),
            mains: vec![None; count],
            parents: Vec::new(),
            ranks: BTreeMap::new(),
        };
        let mut stays = summary.stays.all.clone();
        stays.sort_unstable_by_key(|it| (it.start, Reverse(it.end), it.actor, it.cause));
        stays.into_iter().for_each(|it| walk.add(it));
        walk.work
            .values_mut()
            .for_each(|all| all.sort_by_key(|it| it.end));
        for own in &mut walk.waits {
            // A thread that others wait for is at fault for its sleeps too.
            let waits = own
                .all
                .iter()
                .filter(|it| it.cause != Cause::Outside || !own.is_cooperating);
            own.covered = Stretches::new(
                waits
                    .map(|it| Window {
                        from: Nanos(it.start),
                        to: Nanos(it.end),
                    })
                    .collect(),
            );
        }
        let by_pid = FxHashMap::from_iter(
            run.processes
                .iter()
                .zip(0..)
                .map(|(it, id)| ((it.host, it.pid), id)),
        );
        walk.parents = ProcessId::enumerate(&run.processes)
            .map(|(id, it)| {
                by_pid
                    .get(&(it.host, it.parent_pid))
                    .copied()
                    .map(ProcessId)
                    .filter(|it| *it < id)
            })
            .collect();
        let mut by_end = Vec::from_iter(0..run.threads.len() as u32);
        by_end.retain(|id| run.threads[*id as usize].name != Thread::OWN);
        by_end.sort_by_key(|id| walk.life(ThreadId(*id)).to.0);
        for (id, it) in by_end.into_iter().map(|id| (id, &run.threads[id as usize])) {
            walk.threads[it.process.index()].push(ThreadId(id));
            if run.is_main(it) || walk.mains[it.process.index()].is_none() {
                walk.mains[it.process.index()] = Some(ThreadId(id));
            }
            if let Some(parent) = walk.parents[it.process.index()].filter(|_| run.is_main(it)) {
                walk.children[parent.index()].push(ThreadId(id));
            }
        }
        walk.peers = walk.threads.clone();
        for all in &mut walk.peers {
            all.sort_by_key(|id| Reverse(summary.profile.threads[id.index()].state_ns[0]));
            all.truncate(MOST_PEERS);
        }
        walk
    }

    fn add(&mut self, stay: Stay) {
        let id = match stay.actor {
            Actor::Stream(process, ..) => return self.work.entry(process).or_default().push(stay),
            Actor::Thread(id) => id,
        };
        let (own, process) = (&mut self.waits[id.index()], self.run.process_of(id));
        own.is_cooperating |= stay.cause <= Cause::Peer;
        if let Some(rank) = process.rank.filter(|_| stay.cause == Cause::Peer) {
            self.ranks.entry((process.job, rank)).or_insert(id);
        }
        if own.all.last().is_none_or(|last| last.end <= stay.start) {
            own.all.push(stay);
        }
    }

    fn life(&self, id: ThreadId) -> Window {
        let (it, process) = (&self.run.threads[id.index()], self.run.process_of(id));
        let to = it
            .end
            .map(u64::from)
            .or(process.end.map(u64::from))
            .unwrap_or(u64::MAX)
            .min(self.window.to.0);
        Window {
            from: it.start.max(self.window.from),
            to: Nanos(to),
        }
    }

    /// Tells of each stretch, the last first, and whether it is a wait.
    fn follow(&self, mut tell: impl FnMut(Actor, u64, u64, bool)) -> Option<()> {
        // A launcher outlives its ranks, and does not wait for them in a way that shows.
        let ends = self
            .mains
            .iter()
            .flatten()
            .copied()
            .filter(|id| self.life(*id).from.0 < self.life(*id).to.0);
        let mut id = ends.max_by_key(|id| {
            (
                self.run.process_of(*id).rank.is_some(),
                self.life(*id).to.0,
                Reverse(*id),
            )
        })?;
        let mut time = self.life(id).to.0;
        // Threads may seem to wait for each other. Then the wait is the last one's own.
        let mut handovers = (time, 0);
        // The last thread that was left for its waker, and the start of its wait.
        let mut left = None;
        loop {
            let Some(wait) = self.last_wait(id, time) else {
                let born = self.life(id).from.0;
                tell(Actor::Thread(id), born, time, false);
                (id, time) = (
                    self.creator(id).filter(|_| born > self.window.from.0)?,
                    time.min(born),
                );
                continue;
            };
            let wait = Stay {
                end: wait.end.min(time),
                ..wait
            };
            tell(Actor::Thread(id), wait.end, time, false);
            time = wait.end;
            handovers = (
                time,
                if handovers.0 == time {
                    handovers.1 + 1
                } else {
                    0
                },
            );
            let may_leave = handovers.1 < 4;
            if let Some(last) = self
                .last_work(id, wait)
                .filter(|_| may_leave && wait.cause == Cause::Gpu)
            {
                let mut work = Some(last);
                while let Some(it) = work {
                    tell(it.actor, it.start, time, false);
                    (id, time) = (it.other.map_or(id, ThreadId), it.start);
                    work = self.last_work(
                        id,
                        Stay {
                            start: time.saturating_sub(QUEUED_NS),
                            end: time,
                            ..it
                        },
                    );
                }
            } else if let Some(other) = may_leave.then(|| self.waker(id, wait)).flatten() {
                // One that has gone on to a wait of its own did its part before that.
                if let Some(next) = self
                    .last_wait(other, time)
                    .filter(|it| it.end > time && it.start > wait.start)
                {
                    tell(Actor::Thread(id), next.start, time, true);
                    time = next.start;
                }
                (left, id) = (Some((id, wait.start)), other);
            } else if let Some((asker, since)) = left.take().filter(|it| is_answer(wait, it.1)) {
                tell(Actor::Thread(id), since.min(time), time, true);
                (id, time) = (asker, since.min(time));
            } else {
                tell(Actor::Thread(id), wait.start, time, true);
                time = wait.start;
            }
        }
    }

    fn last_wait(&self, id: ThreadId, before: u64) -> Option<Stay> {
        let all = &self.waits[id.index()].all;
        all[..all.partition_point(|it| it.start < before)]
            .last()
            .copied()
    }

    fn creator(&self, id: ThreadId) -> Option<ThreadId> {
        let process = self.run.threads[id.index()].process.index();
        self.mains[process]
            .filter(|it| *it != id)
            .or_else(|| self.mains[self.parents[process]?.index()])
    }

    /// What has ended last on its process's streams during `wait`.
    fn last_work(&self, id: ThreadId, wait: Stay) -> Option<Stay> {
        let all = self.work.get(&self.run.threads[id.index()].process)?;
        let last = all[..all.partition_point(|it| it.end <= wait.end)].last();
        last.filter(|it| it.end > wait.start && it.start < wait.end)
            .copied()
    }

    /// The one of `all`, which are in the order of their ends, that has ended nearest to the end of `wait`.
    fn ended(&self, all: &[ThreadId], id: ThreadId, wait: Stay, slack: u64) -> Option<ThreadId> {
        let after = all.partition_point(|it| self.life(*it).to.0 < wait.end);
        let near = all[after.saturating_sub(1)..all.len().min(after + 1)]
            .iter()
            .copied();
        let distance = |it: &ThreadId| self.life(*it).to.0.abs_diff(wait.end);
        near.filter(|it| *it != id && distance(it) < slack && self.life(*it).from.0 < wait.end)
            .min_by_key(distance)
    }

    fn waker(&self, id: ThreadId, wait: Stay) -> Option<ThreadId> {
        let (process, job) = (
            self.run.threads[id.index()].process.index(),
            self.run.process_of(id).job,
        );
        let worked = |other: &ThreadId| {
            let Window {
                from: Nanos(from),
                to: Nanos(to),
            } = self.life(*other);
            let (from, to) = (from.max(wait.start), to.min(wait.end));
            to.saturating_sub(from)
                - self.waits[other.index()]
                    .covered
                    .overlap(Nanos(from), Nanos(to))
                    .0
        };
        let has_worked =
            |other: &ThreadId| *other != id && worked(other) > (wait.end - wait.start) / 4;
        let busiest = || {
            let all = self.peers[process].iter().copied().filter(has_worked);
            all.max_by_key(|it| (self.waits[it.index()].is_cooperating, worked(it)))
        };
        match (wait.cause, wait.other) {
            (Cause::Peer, Some(rank)) => {
                self.ranks.get(&(job, rank)).copied().filter(|it| *it != id)
            }
            (Cause::Peer, None) => self
                .ranks
                .range((job, 0)..=(job, u32::MAX))
                .map(|it| *it.1)
                .filter(has_worked)
                .max_by_key(worked),
            // On a busy machine, the one that joins may get a CPU long after the other's end.
            (Cause::Join, _) => self
                .ended(
                    &self.threads[process],
                    id,
                    wait,
                    SLACK_NS + wait.end - wait.start,
                )
                .or_else(busiest),
            (Cause::Lock | Cause::Barrier | Cause::Signal, _) => busiest(),
            (Cause::Gpu | Cause::Outside, _) => {
                self.ended(&self.children[process], id, wait, SLACK_NS)
            }
        }
    }
}
