//! The times at which the steps of a program ended, in a list of bounded length.

use kymo_store::{NameId, Nanos, ProcessId};
use serde::{Deserialize, Serialize};

/// Fewer repeats than this are no steps.
pub const MIN_STEPS: usize = 5;
/// The most ends of steps that a series keeps. When it has more, every second one is dropped.
const MAX_ENDS: usize = 1 << 16;

/// What a program's steps were told by. An earlier one is more to be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum StepSource {
    /// A range that the program has named.
    Range(NameId),
    /// The kernels of an optimizer.
    Optimizer,
    /// Launches of graphs.
    Graphs,
    /// A repeating pattern of kernels.
    Kernels,
    /// A repeating pattern of calls of MPI or OpenSHMEM.
    Communication,
    /// A repeating pattern in sampled stacks, which can miss a short step.
    Samples,
}

/// A series of steps of one process. Each begins when the one before ends.
#[derive(Clone, Serialize, Deserialize)]
pub struct StepMarks {
    pub source: StepSource,
    pub process: ProcessId,
    /// When the first step began.
    pub start: Nanos,
    pub count: u64,
    /// The end of every `stride`th step.
    pub ends: Vec<Nanos>,
    pub stride: u64,
}

impl StepMarks {
    pub fn new(source: StepSource, process: ProcessId, start: Nanos) -> Self {
        Self {
            source,
            process,
            start,
            count: 0,
            ends: Vec::new(),
            stride: 1,
        }
    }

    /// Adds a step that has ended at `end`.
    pub fn push(&mut self, end: Nanos) {
        self.count += 1;
        if self.count.is_multiple_of(self.stride) {
            self.ends.push(end.max(self.end()));
            self.limit_to(MAX_ENDS);
        }
    }

    /// Keeps at most `max_ends` of the ends.
    pub fn limit_to(&mut self, max_ends: usize) {
        while self.ends.len() > max_ends {
            self.ends = self.ends.iter().copied().skip(1).step_by(2).collect();
            self.stride *= 2;
        }
    }

    pub fn end(&self) -> Nanos {
        self.ends.last().copied().unwrap_or(self.start)
    }

    /// The time from the first step's start to the last one's end.
    pub fn length(&self) -> Nanos {
        self.end() - self.start
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_steps_keep_their_count_and_every_nth_end() {
        let mut marks = StepMarks::new(StepSource::Kernels, ProcessId(0), Nanos(0));
        (1..=200_001).for_each(|step| marks.push(Nanos(step)));
        assert_eq!((marks.count, marks.stride), (200_001, 4));
        assert_eq!(marks.ends[..2], [Nanos(4), Nanos(8)]);
        assert_eq!(marks.end(), Nanos(200_000));
    }
}
