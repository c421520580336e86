//! Makes samples for CPU time that has no stack, so that a profile's shares are of the whole.
//! Their only frame is a marker, such as `[kernel]` or `[not sampled]`.

use kymo_linux::proc::Task;
use kymo_store::{Nanos, Sample, Stack, ThreadId};

use crate::events::SamplerEvent;
use crate::stacks::paths::{Marker, Paths};

/// Hours of a program that cannot be sampled come at once, and must fit into memory. Beyond this many,
/// samples are merged into heavier ones.
const MAX_SAMPLES: u64 = 200_000;

/// A number of like samples, all at one time in one thread.
pub struct MarkerSamples {
    pub task: Task,
    pub time: u64,
    pub count: u64,
    /// The CPU time that each stands for.
    pub weight: u64,
    pub marker: Marker,
}

impl MarkerSamples {
    /// Adds the samples to the events in `paths`.
    pub fn emit(self, paths: &mut Paths) {
        if self.count == 0 {
            return;
        }
        let merged = self.count.div_ceil(MAX_SAMPLES);
        let sample = Sample {
            thread: ThreadId(self.task.tid),
            time: Nanos(self.time),
            stack: Stack {
                callers: None,
                leaf: paths.marker(self.marker),
            },
            weight: self.weight * merged,
            is_truncated: false,
        };
        for _ in 0..self.count / merged {
            paths
                .events
                .push(SamplerEvent::Sample(self.task.pid, sample));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_hour_of_unseen_time_keeps_its_sum_in_few_samples() {
        let mut paths = Paths::default();
        let hour = MarkerSamples {
            task: Task::main(1),
            time: 0,
            count: 3_600_000,
            weight: 1_000_000,
            marker: Marker::NotSampled,
        };
        hour.emit(&mut paths);
        let mut weights = Vec::new();
        for event in &paths.events {
            if let SamplerEvent::Sample(_, sample) = event {
                weights.push(sample.weight);
            }
        }
        assert_eq!(weights.len(), 200_000);
        assert_eq!(weights.iter().sum::<u64>(), 3_600_000_000_000);
    }
}
