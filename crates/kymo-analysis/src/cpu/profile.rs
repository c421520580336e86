//! What samples, thread states and counters add up to.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use kymo_store::*;
use rustc_hash::FxHashMap;

use crate::diff::noise::Moments;
use crate::waits::class::{CAUSES, Cause, Stand};
use crate::{CallTree, MAX_PATHS, Recursion, StackTree};

/// Some samples.
#[derive(
    Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
pub struct Share {
    /// The sum of their weights.
    pub weight: u64,
    /// How many they are.
    pub samples: u64,
}

impl std::ops::AddAssign for Share {
    fn add_assign(&mut self, other: Self) {
        self.weight = self.weight.saturating_add(other.weight);
        self.samples += other.samples;
    }
}

/// One thread's sums.
#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
pub struct ThreadTotals {
    /// All its samples.
    pub all: Share,
    /// By [`State`].
    pub state_ns: [u64; 3],
    /// The samples in each function itself, the most first.
    pub functions: Vec<(NameId, Share)>,
    /// By cause: the time in which it was blocked, and the weight of the samples in which it spun.
    pub(crate) blocked_ns: [u64; CAUSES],
    pub(crate) spun: [u64; CAUSES],
}

/// The readings of one counter and owner.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
#[allow(missing_docs)]
pub struct CounterTotals {
    /// For a total, its increase.
    pub sum: f64,
    pub least: f64,
    pub most: f64,
    /// The sum of each value times the time for which it held.
    area: f64,
    elapsed: u64,
    last_time: u64,
    last_value: f64,
}

impl CounterTotals {
    /// Over time.
    pub fn mean(&self) -> f64 {
        match self.elapsed {
            0 => self.last_value,
            time => self.area / time as f64,
        }
    }

    fn absorb(&mut self, other: Self) {
        (self.least, self.most) = (self.least.min(other.least), self.most.max(other.most));
        (self.sum, self.area, self.elapsed) = (
            self.sum + other.sum,
            self.area + other.area,
            self.elapsed + other.elapsed,
        );
    }
}

/// The time that threads were blocked.
#[derive(Clone, Copy, Default, serde::Serialize, serde::Deserialize)]
pub struct WaitTotals {
    /// Whose stack is that of an earlier short wait.
    pub estimated_ns: u64,
    /// Without a stack.
    pub unknown_ns: u64,
}

/// The sums of a run's observations.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct Profile {
    /// The samples of all threads. The root has their totals.
    pub on_cpu: CallTree,
    /// The waits that have stacks, in nanoseconds.
    pub off_cpu: CallTree,
    /// The samples whose outer frames are missing.
    pub truncated: u64,
    /// How much of the waiting is not known exactly.
    pub waits: WaitTotals,
    /// By [`ThreadId`].
    pub threads: Vec<ThreadTotals>,
    /// By counter and owner.
    pub counters: BTreeMap<(CounterId, Owner), CounterTotals>,
    /// By the function that was running, its file and its line.
    by_line: FxHashMap<Site, Share>,
    /// By function, by how much its samples inside waits outnumber its others.
    waiting: FxHashMap<NameId, i64>,
    /// By function, the lengths of the runs of consecutive samples that threads had in it.
    pub(crate) streaks: FxHashMap<NameId, Moments>,
    /// The time that each caller has waited for locks.
    pub(crate) lock_callers: FxHashMap<Site, u64>,
}

/// A function, with a file and a line if those are known.
pub type Site = (NameId, Option<NameId>, u32);

impl Profile {
    /// For how long a CPU quota stopped the program's control groups, added up over the CPUs.
    /// Threads count that time as pre-empted.
    pub fn quota_throttled_ns(&self, run: &Run) -> u64 {
        let is_it = |id: CounterId| run.counters[id.index()].name == Counter::CPU_QUOTA_THROTTLED;
        let of_hosts = self.counters.iter().filter(|((id, _), _)| is_it(*id));
        of_hosts.map(|(_, totals)| totals.sum).sum::<f64>() as u64
    }

    /// The function that has a third or more of a thread's work, if that has more than a few samples.
    pub fn chief_function(&self, thread: ThreadId, run: &Run) -> Option<(NameId, Share)> {
        let is_work = |name: NameId| !self.is_waiting(name) && !run.names[name.index()].is_marker();
        let mut working = self.threads[thread.index()]
            .functions
            .iter()
            .filter(|it| is_work(it.0));
        let first = working.next()?;
        (first.1.samples >= 10.max(working.map(|it| it.1.samples).sum::<u64>() / 2))
            .then_some(*first)
    }

    /// Whether a function mostly runs as a part of some wait.
    pub fn is_waiting(&self, function: NameId) -> bool {
        self.waiting.get(&function).is_some_and(|it| *it > 0)
    }

    /// The samples in each function itself, and with its callees. The most of its own first.
    pub fn functions(&self) -> Vec<(NameId, [Share; 2])> {
        let mut all = FxHashMap::<NameId, [Share; 2]>::default();
        for (&(function, ..), &share) in &self.by_line {
            all.entry(function).or_default()[0] += share;
        }
        for node in self.on_cpu.nodes.iter().filter(|node| !node.is_recursive) {
            let share = Share {
                weight: node.total,
                samples: node.calls,
            };
            node.name
                .into_iter()
                .for_each(|name| all.entry(name).or_default()[1] += share);
        }
        // Paths that folded into `[other]` are missing from the totals.
        ranked(
            all.into_iter()
                .map(|(name, [own, total])| (name, [own, total.max(own)])),
        )
    }

    /// The samples on each known line, by function, file and number. The most first.
    pub fn lines(&self) -> Vec<((NameId, NameId, u32), Share)> {
        let mut all = FxHashMap::<_, Share>::default();
        for (&(function, file, line), &share) in &self.by_line {
            if let Some(file) = file.filter(|_| line > 0) {
                *all.entry((function, file, line)).or_default() += share;
            }
        }
        ranked(all)
    }

    /// Adds that of one part.
    pub(crate) fn absorb(&mut self, other: Self, ids: &Ids, names: &[NameId]) {
        let name = |id: NameId| names[id.index()];
        self.on_cpu.absorb(other.on_cpu, names);
        self.off_cpu.absorb(other.off_cpu, names);
        self.truncated += other.truncated;
        self.waits.estimated_ns += other.waits.estimated_ns;
        self.waits.unknown_ns += other.waits.unknown_ns;
        for (id, mut thread) in ids.threads.iter().zip(other.threads) {
            thread
                .functions
                .iter_mut()
                .for_each(|(function, _)| *function = name(*function));
            self.threads[id.index()] = thread;
        }
        for ((counter, owner), totals) in other.counters {
            let owner = match owner {
                Owner::Host(_) => Owner::Host(ids.host.unwrap_or(0)),
                Owner::Process(id) => Owner::Process(ids.processes[id.index()]),
                Owner::Thread(id) => Owner::Thread(ids.threads[id.index()]),
                Owner::Device(id) => Owner::Device(ids.devices[id.index()]),
            };
            self.counters
                .entry((ids.counters[counter.index()], owner))
                .and_modify(|it| it.absorb(totals))
                .or_insert(totals);
        }
        for ((function, file, line), share) in other.by_line {
            *self
                .by_line
                .entry((name(function), file.map(name), line))
                .or_default() += share;
        }
        for ((function, file, line), time) in other.lock_callers {
            *self
                .lock_callers
                .entry((name(function), file.map(name), line))
                .or_default() += time;
        }
        other
            .waiting
            .into_iter()
            .for_each(|(id, it)| *self.waiting.entry(name(id)).or_default() += it);
        for (function, lengths) in other.streaks {
            self.streaks
                .entry(name(function))
                .or_default()
                .merge(lengths);
        }
    }
}

fn ranked<K: Ord + Copy, V: Ord + Copy>(all: impl IntoIterator<Item = (K, V)>) -> Vec<(K, V)> {
    let mut all: Vec<_> = all.into_iter().collect();
    all.sort_unstable_by_key(|(key, value)| (Reverse(*value), *key));
    all
}

/// Consecutive samples of one thread in one function.
#[derive(Clone, Copy)]
struct Streak {
    function: NameId,
    samples: u64,
}

pub struct Profiler<'a> {
    stacks: &'a Stacks,
    on_cpu: StackTree<'a>,
    off_cpu: StackTree<'a>,
    by_thread: FxHashMap<(ThreadId, NameId), Share>,
    by_location: Vec<Share>,
    /// By thread, the streak that its last sample belongs to.
    streaks: Vec<Option<Streak>>,
    profile: Profile,
}

impl<'a> Profiler<'a> {
    pub fn new(run: &'a Run) -> Self {
        let [on_cpu, off_cpu] =
            [(); 2].map(|()| StackTree::new(&run.stacks, Recursion::Merged, MAX_PATHS));
        let profile = Profile {
            on_cpu: CallTree::new(0),
            off_cpu: CallTree::new(0),
            truncated: 0,
            waits: WaitTotals::default(),
            threads: vec![ThreadTotals::default(); run.threads.len()],
            counters: BTreeMap::new(),
            by_line: FxHashMap::default(),
            waiting: FxHashMap::default(),
            streaks: FxHashMap::default(),
            lock_callers: FxHashMap::default(),
        };
        let by_location = vec![Share::default(); run.stacks.locations.len()];
        Self {
            stacks: &run.stacks,
            on_cpu,
            off_cpu,
            by_thread: FxHashMap::default(),
            by_location,
            streaks: vec![None; run.threads.len()],
            profile,
        }
    }

    pub fn finish(mut self) -> Profile {
        for streak in std::mem::take(&mut self.streaks).into_iter().flatten() {
            self.end_streak(streak);
        }
        for ((thread, function), share) in ranked(self.by_thread) {
            self.profile.threads[thread.index()]
                .functions
                .push((function, share));
        }
        for (location, share) in self
            .stacks
            .locations
            .iter()
            .zip(self.by_location)
            .filter(|(_, it)| it.samples > 0)
        {
            let Frame {
                function,
                file,
                line,
                ..
            } = location.frames[0];
            *self
                .profile
                .by_line
                .entry((function, file, line))
                .or_default() += share;
        }
        Profile {
            on_cpu: self.on_cpu.finish(),
            off_cpu: self.off_cpu.finish(),
            ..self.profile
        }
    }

    fn end_streak(&mut self, streak: Streak) {
        self.profile
            .streaks
            .entry(streak.function)
            .or_default()
            .add(streak.samples as f64);
    }

    fn add_lock_wait(&mut self, stand: Stand, time: u64) {
        if let Some(it) = stand.caller.filter(|_| stand.cause == Some(Cause::Lock)) {
            *self
                .profile
                .lock_callers
                .entry((it.function, it.file, it.line))
                .or_default() += time;
        }
    }

    pub fn sample(&mut self, it: &Sample, stand: Stand) {
        let function = self.stacks.innermost(it.stack).function;
        match &mut self.streaks[it.thread.index()] {
            Some(streak) if streak.function == function => streak.samples += 1,
            last => {
                if let Some(ended) = last.replace(Streak {
                    function,
                    samples: 1,
                }) {
                    self.end_streak(ended);
                }
            }
        }
        *self.profile.waiting.entry(function).or_default() +=
            if stand.cause.is_some() { 1 } else { -1 };
        if let Some(cause) = stand.cause {
            let spun = &mut self.profile.threads[it.thread.index()].spun[cause as usize];
            *spun = spun.saturating_add(it.weight);
            self.add_lock_wait(stand, it.weight);
        }
        let share = Share {
            weight: it.weight,
            samples: 1,
        };
        self.on_cpu.add(it.stack, it.weight);
        self.profile.truncated += u64::from(it.is_truncated);
        self.by_location[it.stack.leaf.index()] += share;
        self.profile.threads[it.thread.index()].all += share;
        *self.by_thread.entry((it.thread, function)).or_default() += share;
    }

    pub fn span(&mut self, it: &Span, stand: Stand) {
        if let Some(cause) = stand.cause.filter(|_| it.state == State::Blocked) {
            self.profile.threads[it.thread.index()].blocked_ns[cause as usize] +=
                it.end.0 - it.start.0;
            self.add_lock_wait(stand, it.end.0 - it.start.0);
        }
        let (duration, waits) = (it.end.0 - it.start.0, &mut self.profile.waits);
        self.profile.threads[it.thread.index()].state_ns[it.state as usize] += duration;
        waits.estimated_ns += if it.is_estimated && it.stack.is_some() {
            duration
        } else {
            0
        };
        match it.stack {
            Some(stack) => _ = self.off_cpu.add(stack, duration),
            None if it.state == State::Blocked => waits.unknown_ns += duration,
            None => {}
        }
    }

    pub fn reading(&mut self, it: &Reading) {
        let Reading {
            time: Nanos(time),
            value,
            ..
        } = *it;
        let first = CounterTotals {
            sum: 0.0,
            least: value,
            most: value,
            area: 0.0,
            elapsed: 0,
            last_time: time,
            last_value: value,
        };
        let totals = self
            .profile
            .counters
            .entry((it.counter, it.owner))
            .or_insert(first);
        let elapsed = time.saturating_sub(totals.last_time);
        totals.absorb(CounterTotals {
            sum: value,
            area: totals.last_value * elapsed as f64,
            elapsed,
            ..first
        });
        (totals.last_time, totals.last_value) = (time, value);
    }
}
