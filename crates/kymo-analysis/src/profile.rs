//! What samples, thread states and counters add up to.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use kymo_store::*;
use rustc_hash::FxHashMap;

use crate::{CallTree, MAX_PATHS, Recursion, StackTree};

/// Some samples.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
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
#[derive(Clone, Default)]
pub struct ThreadTotals {
    /// All its samples.
    pub all: Share,
    /// By [`State`].
    pub state_ns: [u64; 3],
    /// The samples in each function itself, the most first.
    pub functions: Vec<(NameId, Share)>,
}

/// The readings of one counter and owner.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct CounterTotals {
    /// For a total, its increase.
    pub sum: f64,
    pub least: f64,
    pub most: f64,
    /// The sum of each value times the time for which it held.
    area: f64,
    first_time: u64,
    last: Reading,
}

impl CounterTotals {
    /// Over time.
    pub fn mean(&self) -> f64 {
        match self.last.time.saturating_sub(self.first_time) {
            0 => self.last.value,
            time => self.area / time as f64,
        }
    }
}

/// The time that threads were blocked.
#[derive(Clone, Copy, Default)]
pub struct WaitTotals {
    /// Whose stack is that of an earlier short wait.
    pub estimated_ns: u64,
    /// Without a stack.
    pub unknown_ns: u64,
}

/// The sums of a run's observations.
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
    by_location: Vec<Share>,
}

impl Profile {
    /// The samples in each function itself, and with its callees. The most of its own first.
    pub fn functions(&self, run: &Run) -> Vec<(NameId, [Share; 2])> {
        let mut all = FxHashMap::<NameId, [Share; 2]>::default();
        for (frame, share) in self.innermost_frames(run) {
            all.entry(frame.function).or_default()[0] += share;
        }
        for node in self.on_cpu.nodes.iter().filter(|node| !node.is_recursive) {
            let share = Share { weight: node.total, samples: node.calls };
            node.name.into_iter().for_each(|name| all.entry(name).or_default()[1] += share);
        }
        // Paths that folded into `[other]` are missing from the totals.
        ranked(all.into_iter().map(|(name, [own, total])| (name, [own, total.max(own)])))
    }

    /// The samples on each known line, by function, file and number. The most first.
    pub fn lines(&self, run: &Run) -> Vec<((NameId, NameId, u32), Share)> {
        let mut all = FxHashMap::<_, Share>::default();
        for (frame, share) in self.innermost_frames(run) {
            if let Some(file) = frame.file.filter(|_| frame.line > 0) {
                *all.entry((frame.function, file, frame.line)).or_default() += share;
            }
        }
        ranked(all)
    }

    fn innermost_frames<'a>(&'a self, run: &'a Run) -> impl Iterator<Item = (&'a Frame, Share)> {
        let all = run.stacks.locations.iter().zip(&self.by_location);
        all.filter(|(_, share)| share.samples > 0).map(|(it, share)| (&it.frames[0], *share))
    }
}

fn ranked<K: Ord + Copy, V: Ord + Copy>(all: impl IntoIterator<Item = (K, V)>) -> Vec<(K, V)> {
    let mut all: Vec<_> = all.into_iter().collect();
    all.sort_unstable_by_key(|(key, value)| (Reverse(*value), *key));
    all
}

pub struct Profiler<'a> {
    stacks: &'a Stacks,
    on_cpu: StackTree<'a>,
    off_cpu: StackTree<'a>,
    by_thread: FxHashMap<(ThreadId, NameId), Share>,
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
            by_location: vec![Share::default(); run.stacks.locations.len()],
        };
        Self { stacks: &run.stacks, on_cpu, off_cpu, by_thread: FxHashMap::default(), profile }
    }

    pub fn finish(mut self) -> Profile {
        for ((thread, function), share) in ranked(self.by_thread) {
            self.profile.threads[thread as usize].functions.push((function, share));
        }
        Profile { on_cpu: self.on_cpu.finish(), off_cpu: self.off_cpu.finish(), ..self.profile }
    }
}

impl Observer for Profiler<'_> {
    fn sample(&mut self, it: &Sample) {
        let share = Share { weight: it.weight, samples: 1 };
        self.on_cpu.add(it.stack, it.weight);
        self.profile.truncated += u64::from(it.is_truncated);
        self.profile.by_location[it.stack.leaf as usize] += share;
        self.profile.threads[it.thread as usize].all += share;
        *self
            .by_thread
            .entry((it.thread, self.stacks.innermost(it.stack).function))
            .or_default() += share;
    }

    fn span(&mut self, it: &Span) {
        let (duration, waits) = (it.end - it.start, &mut self.profile.waits);
        self.profile.threads[it.thread as usize].state_ns[it.state as usize] += duration;
        waits.estimated_ns += if it.is_estimated { duration } else { 0 };
        match it.stack {
            Some(stack) => _ = self.off_cpu.add(stack, duration),
            None if it.state == State::Blocked => waits.unknown_ns += duration,
            None => {}
        }
    }

    fn reading(&mut self, it: &Reading) {
        let Reading { time, value, .. } = *it;
        let first = CounterTotals {
            sum: 0.0,
            least: value,
            most: value,
            area: 0.0,
            first_time: time,
            last: *it,
        };
        let totals = self.profile.counters.entry((it.counter, it.owner)).or_insert(first);
        totals.area += totals.last.value * time.saturating_sub(totals.last.time) as f64;
        (totals.least, totals.most) = (totals.least.min(value), totals.most.max(value));
        (totals.sum, totals.last) = (totals.sum + value, *it);
    }
}
