//! Splits a run into its start-up, its steps and its shutdown.
//!
//! Real jobs repeat one step for hours, so what matters is the *steady* steps: those after the slow
//! ones at the start, which are the *warm-up*.

mod sampled;

use std::ops::RangeInclusive;

use kymo_store::{Nanos, Run, ThreadId, TimeRange};

use crate::aggregate::accumulators::Summary;
use crate::step_search::marks::{MIN_STEPS, StepMarks, StepSource};

/// One step, or several in a row where a run has too many to keep them apart.
#[derive(Clone, Copy, Debug)]
pub struct Step {
    /// Its number, from 1.
    pub number: u64,
    /// When it ran.
    pub time: TimeRange,
    /// How long it took, or the mean of those that it stands for.
    pub duration: Nanos,
}

/// The steps of a run.
pub struct Steps {
    /// What they were told by.
    pub source: StepSource,
    /// How many there are, with the warm-up.
    pub count: u64,
    /// How many steps each [`Step`] stands for.
    pub stride: u64,
    /// The median of the steady steps.
    pub median: Nanos,
    /// The 99th percentile of the steady steps.
    pub p99: Nanos,
    all: Vec<Step>,
    /// The index of the first steady step.
    first_steady: usize,
}

fn percentile(steps: &[Step], percent: usize) -> Nanos {
    let mut durations = Vec::from_iter(steps.iter().map(|step| step.duration));
    durations.sort_unstable();
    durations[durations.len() * percent / 100]
}

impl Steps {
    /// The steps of the time that `summary` covers, if the program has any.
    pub fn of(run: &Run, summary: &Summary) -> Option<Self> {
        // `--within` leaves pieces of steps.
        if run.within.is_some() {
            return None;
        }
        let sampled = || sampled::find(run, &summary.stacks, busiest_thread(summary)?);
        let marks = best_marks(run, &summary.step_marks).or_else(sampled)?;
        Self::from_marks(run, &marks, summary.extent(run))
    }

    fn from_marks(run: &Run, marks: &StepMarks, extent: TimeRange) -> Option<Self> {
        let mut all = Vec::new();
        let mut from = marks.start.max(extent.from);
        for &end in &marks.ends {
            let to = end.max(from);
            all.push(Step {
                number: all.len() as u64 * marks.stride + 1,
                time: TimeRange { from, to },
                duration: run.seen_between(None, from, to) / marks.stride,
            });
            from = to;
        }
        if all.len() < MIN_STEPS {
            return None;
        }
        // The warm-up ends with the first step that is less than half as long again as a usual one.
        let usual = percentile(&all, 50);
        let slow = all
            .iter()
            .take_while(|step| step.duration > usual + usual / 2);
        let first_steady = slow.count();
        Some(Self {
            source: marks.source,
            count: marks.count,
            stride: marks.stride,
            median: percentile(&all[first_steady..], 50),
            p99: percentile(&all[first_steady..], 99),
            all,
            first_steady,
        })
    }

    /// How many steps the warm-up has.
    pub fn warm_up(&self) -> u64 {
        self.first_steady as u64 * self.stride
    }

    /// The steps after the warm-up. There is at least one.
    pub fn steady(&self) -> &[Step] {
        &self.all[self.first_steady..]
    }

    /// How many steps [`Self::steady_time`] has.
    pub fn steady_count(&self) -> u64 {
        self.steady().len() as u64 * self.stride
    }

    /// The time from the first steady step to the last.
    pub fn steady_time(&self) -> TimeRange {
        TimeRange {
            from: self.steady()[0].time.from,
            to: self.time().to,
        }
    }

    /// The time from the first step to the last.
    pub fn time(&self) -> TimeRange {
        TimeRange {
            from: self.all[0].time.from,
            to: self.all[self.all.len() - 1].time.to,
        }
    }

    /// The steady step that took the longest.
    pub fn slowest(&self) -> Step {
        let slowest = self.steady().iter().max_by_key(|step| step.duration);
        *slowest.unwrap_or(&self.all[0])
    }

    /// A steady step that took the median time.
    pub fn typical(&self) -> Step {
        let mut steady = self.steady().iter();
        let typical = steady.find(|step| step.duration == self.median);
        *typical.unwrap_or(&self.all[0])
    }

    /// The time of the steps with these `numbers`. `None` if the first is beyond the last step.
    pub fn time_of(&self, numbers: RangeInclusive<u64>) -> Option<TimeRange> {
        let step = |number: u64| {
            let index = number.saturating_sub(1) / self.stride;
            self.all[index.min(self.all.len() as u64 - 1) as usize]
        };
        (*numbers.start() <= self.count).then(|| TimeRange {
            from: step(*numbers.start()).time.from,
            to: step(*numbers.end()).time.to,
        })
    }
}

/// The series from the most trusted source, among those that last about as long as any.
fn best_marks(run: &Run, found: &[StepMarks]) -> Option<StepMarks> {
    let longest = found.iter().map(StepMarks::length).max()?;
    let long = found.iter().filter(|marks| marks.length() >= longest / 2);
    let rank = |marks: &StepMarks| run.processes[marks.process.index()].rank;
    long.min_by_key(|marks| (marks.source, rank(marks)))
        .cloned()
}

fn busiest_thread(summary: &Summary) -> Option<ThreadId> {
    let threads = ThreadId::enumerate(&summary.stacks.threads);
    let sites = &summary.stacks.sites;
    let (thread, _) = threads.max_by_key(|(_, stays)| {
        let working = stays.iter().filter(|stay| sites[stay.site].is_work());
        working.count()
    })?;
    Some(thread)
}
