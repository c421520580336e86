//! Adds up what was seen of threads from outside: the stacks in which they were sampled on a CPU,
//! the stacks in which they were blocked, and their time in each state.

use std::cmp::Reverse;

use kymo_store::{NameId, Run, Sample, Stacks, StateSpan, ThreadId, ThreadState};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::aggregate::accumulator::Accumulator;
use crate::aggregate::call_tree::{CallTree, MAX_PATHS};
use crate::aggregate::stack_tree::{Recursion, StackTree};
use crate::id_map::IdMap;
use crate::stacks::site_reader::KnownSite;
use crate::stacks::sites::SourceLine;

/// A thread's main function has at least this many samples.
const MIN_MAIN_SAMPLES: u64 = 10;

/// The sum of some samples. Sums are ordered by their weights.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SampleSum {
    /// How much of the sampled event they stand for: nanoseconds, if that is a clock.
    pub weight: u64,
    /// How many they are.
    pub count: u64,
}

impl std::ops::AddAssign for SampleSum {
    fn add_assign(&mut self, other: Self) {
        self.weight = self.weight.saturating_add(other.weight);
        self.count += other.count;
    }
}

/// The samples of one function, over all threads.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct FunctionSamples {
    /// The name of the function.
    pub function: NameId,
    /// The samples in the function itself.
    pub own: SampleSum,
    /// The samples in the function and in what it called.
    pub total: SampleSum,
}

/// The samples on one known line of source code.
#[derive(Clone, Copy)]
pub struct LineSamples {
    /// The function that the line belongs to.
    pub function: NameId,
    /// The path of the source file.
    pub file: NameId,
    /// The number of the line.
    pub line: u32,
    /// The samples that were taken on the line itself.
    pub samples: SampleSum,
}

impl LineSamples {
    /// Adds up `samples` by the lines whose file and number are known, the heaviest first.
    pub(crate) fn sum_up(samples: impl Iterator<Item = (SourceLine, SampleSum)>) -> Vec<Self> {
        let mut sums = FxHashMap::<SourceLine, SampleSum>::default();
        for (line, more) in samples {
            *sums.entry(line).or_default() += more;
        }
        let mut lines = Vec::new();
        for (at, samples) in sums {
            if let Some(file) = at.file.filter(|_| at.line > 0) {
                lines.push(Self {
                    function: at.function,
                    file,
                    line: at.line,
                    samples,
                });
            }
        }
        lines.sort_unstable_by_key(|row| (Reverse(row.samples), row.function, row.file, row.line));
        lines
    }
}

/// The sums of one thread.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ThreadTotals {
    /// All its samples.
    pub samples: SampleSum,
    /// Its time on a CPU.
    pub running_ns: u64,
    /// The time in which it could have run, and had no CPU.
    pub preempted_ns: u64,
    /// The time in which it slept.
    pub blocked_ns: u64,
    /// The samples in each function itself, the heaviest first.
    pub functions: Vec<(NameId, SampleSum)>,
}

impl ThreadTotals {
    /// Whether the thread has any sample or any time in a known state.
    pub fn was_observed(&self) -> bool {
        self.samples.count > 0
            || self.running_ns > 0
            || self.preempted_ns > 0
            || self.blocked_ns > 0
    }
}

/// Where the threads of a run ran and waited.
#[derive(Serialize, Deserialize)]
pub struct Profile {
    /// The samples of all threads. The root has their count and their weight.
    pub on_cpu: CallTree,
    /// The waits that have stacks, weighed in nanoseconds.
    pub off_cpu: CallTree,
    /// How many samples lack their outer frames.
    pub truncated: u64,
    /// The time of the waits that were too short to read, and got the stack of an earlier short one.
    pub estimated_wait_ns: u64,
    /// The time of the waits that have no stack.
    pub unknown_wait_ns: u64,
    /// The sums for each [`ThreadId`].
    pub threads: Vec<ThreadTotals>,
    /// The samples by the line that was running.
    by_line: FxHashMap<SourceLine, SampleSum>,
    /// The samples by the binary or the Python file that was running.
    pub(crate) by_module: FxHashMap<NameId, SampleSum>,
    /// For each function, its samples inside waits less its other samples.
    waiting_balance: FxHashMap<NameId, i64>,
}

impl Profile {
    /// The function that does a third or more of a thread's work, if it has more than a few samples.
    pub fn main_function(&self, thread: ThreadId, run: &Run) -> Option<(NameId, SampleSum)> {
        let is_work = |name: NameId| !self.is_waiting(name) && !run.names[name.index()].is_marker();
        let functions = &self.threads[thread.index()].functions;
        let mut working = functions.iter().filter(|(name, _)| is_work(*name));
        let &(function, samples) = working.next()?;
        let others: u64 = working.map(|(_, samples)| samples.count).sum();
        // A third of the whole is half as much as the others have.
        (samples.count >= MIN_MAIN_SAMPLES.max(others / 2)).then_some((function, samples))
    }

    /// Whether a function mostly runs as a part of some wait.
    pub fn is_waiting(&self, function: NameId) -> bool {
        self.waiting_balance
            .get(&function)
            .is_some_and(|balance| *balance > 0)
    }

    /// The samples of each function, the one with the most of its own first.
    pub fn functions(&self) -> Vec<FunctionSamples> {
        let mut by_name = FxHashMap::<NameId, FunctionSamples>::default();
        for (line, samples) in &self.by_line {
            by_name.entry(line.function).or_default().own += *samples;
        }
        for node in &self.on_cpu.nodes {
            if let Some(name) = node.name
                && !node.is_recursive
            {
                by_name.entry(name).or_default().total += SampleSum {
                    weight: node.total,
                    count: node.calls,
                };
            }
        }
        let mut functions = Vec::new();
        for (function, FunctionSamples { own, total, .. }) in by_name {
            // Paths that folded into `[other]` are missing from the totals.
            functions.push(FunctionSamples {
                function,
                own,
                total: total.max(own),
            });
        }
        functions.sort_unstable_by_key(|row| (Reverse((row.own, row.total)), row.function));
        functions
    }

    /// The samples on each line whose file and number are known, the heaviest first.
    pub fn lines(&self) -> Vec<LineSamples> {
        LineSamples::sum_up(self.by_line.iter().map(|(line, samples)| (*line, *samples)))
    }
}

/// The accumulator of a [`Profile`].
pub struct Profiler<'a> {
    stacks: &'a Stacks,
    on_cpu: StackTree<'a>,
    off_cpu: StackTree<'a>,
    by_thread_and_function: FxHashMap<(ThreadId, NameId), SampleSum>,
    /// The samples at each instruction. They are gathered by line at the end.
    by_location: Vec<SampleSum>,
    /// The result so far, without what the fields above hold.
    profile: Profile,
}

impl<'a> Accumulator<'a> for Profiler<'a> {
    type Output = Profile;

    fn new(run: &'a Run) -> Self {
        Self {
            stacks: &run.stacks,
            on_cpu: StackTree::new(&run.stacks, Recursion::Merged, MAX_PATHS),
            off_cpu: StackTree::new(&run.stacks, Recursion::Merged, MAX_PATHS),
            by_thread_and_function: FxHashMap::default(),
            by_location: vec![SampleSum::default(); run.stacks.locations.len()],
            profile: Profile {
                on_cpu: CallTree::new(0),
                off_cpu: CallTree::new(0),
                truncated: 0,
                estimated_wait_ns: 0,
                unknown_wait_ns: 0,
                threads: vec![ThreadTotals::default(); run.threads.len()],
                by_line: FxHashMap::default(),
                by_module: FxHashMap::default(),
                waiting_balance: FxHashMap::default(),
            },
        }
    }

    fn sample(&mut self, sample: &Sample, known: KnownSite) {
        let function = self.stacks.innermost(sample.stack).function;
        let one = SampleSum {
            weight: sample.weight,
            count: 1,
        };
        self.on_cpu.add(sample.stack, sample.weight);
        self.by_location[sample.stack.leaf.index()] += one;
        *self
            .by_thread_and_function
            .entry((sample.thread, function))
            .or_default() += one;
        self.profile.truncated += u64::from(sample.is_truncated);

        let thread = &mut self.profile.threads[sample.thread.index()];
        thread.samples += one;
        let balance = self.profile.waiting_balance.entry(function).or_default();
        *balance += if known.site.spin().is_some() { 1 } else { -1 };
    }

    fn span(&mut self, span: &StateSpan, _: Option<KnownSite>) {
        let duration_ns = (span.end - span.start).0;
        let thread = &mut self.profile.threads[span.thread.index()];
        match span.state {
            ThreadState::Running => thread.running_ns += duration_ns,
            ThreadState::Preempted => thread.preempted_ns += duration_ns,
            ThreadState::Blocked => thread.blocked_ns += duration_ns,
        }
        if let Some(stack) = span.stack {
            self.off_cpu.add(stack, duration_ns);
            if span.is_estimated {
                self.profile.estimated_wait_ns += duration_ns;
            }
        } else if span.state == ThreadState::Blocked {
            self.profile.unknown_wait_ns += duration_ns;
        }
    }

    fn finish(self) -> Profile {
        let mut profile = Profile {
            on_cpu: self.on_cpu.finish(),
            off_cpu: self.off_cpu.finish(),
            ..self.profile
        };
        for ((thread, function), samples) in self.by_thread_and_function {
            profile.threads[thread.index()]
                .functions
                .push((function, samples));
        }
        for thread in &mut profile.threads {
            thread
                .functions
                .sort_unstable_by_key(|&(function, samples)| (Reverse(samples), function));
        }
        for (location, samples) in self.stacks.locations.iter().zip(self.by_location) {
            if samples.count > 0 {
                *profile.by_module.entry(location.module).or_default() += samples;
                *profile
                    .by_line
                    .entry(SourceLine::of(location.frames[0]))
                    .or_default() += samples;
            }
        }
        profile
    }

    fn merge(into: &mut Profile, other: Profile, ids: &IdMap) {
        into.on_cpu.merge(other.on_cpu, ids);
        into.off_cpu.merge(other.off_cpu, ids);
        into.truncated += other.truncated;
        into.estimated_wait_ns += other.estimated_wait_ns;
        into.unknown_wait_ns += other.unknown_wait_ns;
        for (id, mut thread) in ThreadId::enumerate(other.threads) {
            // Only one of the two has seen a thread.
            if thread.was_observed() {
                for (function, _) in &mut thread.functions {
                    *function = ids.name(*function);
                }
                into.threads[ids.thread(id).index()] = thread;
            }
        }
        for (line, samples) in other.by_line {
            *into.by_line.entry(line.translated(ids)).or_default() += samples;
        }
        for (module, samples) in other.by_module {
            *into.by_module.entry(ids.name(module)).or_default() += samples;
        }
        for (function, balance) in other.waiting_balance {
            *into.waiting_balance.entry(ids.name(function)).or_default() += balance;
        }
    }
}
