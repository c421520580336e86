//! Completes stacks that are deeper than the part which the kernel copies with a sample.
//!
//! The outer frames of a stack change slowly. So they are read from the thread's memory a few
//! milliseconds after the sample, if that still holds the sample's outermost frames. Failing that, they
//! are taken from an earlier stack of the thread. They may have changed all the same, so the caller
//! marks such a stack.

use kymo_linux::clock;
use kymo_symbols::StackMemory;

use crate::memory::LiveMemory;
use crate::stacks::walk::{Step, Walk};

/// The number of frames that must agree where two parts of a stack are joined.
const OVERLAP: usize = 4;
/// How old an earlier stack may be, to replace memory that has changed or is gone.
const MAX_AGE_NS: u64 = 100_000_000;

/// The last stack of one thread that was completed from its memory.
#[derive(Default)]
pub struct DeepStack {
    /// The frames, innermost first.
    steps: Vec<Step>,
    /// When the outer frames were read.
    read_at: u64,
}

impl DeepStack {
    /// Adds the outer frames to a walk that has used up the copy of a sample taken at `time`.
    /// Returns whether that worked.
    pub fn complete(&mut self, walk: &mut Walk, live: &mut LiveMemory, time: u64) -> bool {
        // StackMemory that was read after the sample is closer to it in time than a new read would be.
        if self.read_at >= time && self.splice_onto(walk.steps) {
            return true;
        }
        let sampled = walk.steps.len();
        let outermost = &walk.steps[sampled.saturating_sub(OVERLAP)..];
        let mut return_slots = outermost.iter().filter_map(Step::return_slot);
        let is_intact = return_slots.all(|slot| live.word(slot.address) == Some(slot.value));
        if is_intact && (walk.run(live) || walk.has_passed_main()) {
            self.steps.clone_from(walk.steps);
            self.read_at = clock::now();
            return true;
        }
        walk.steps.truncate(sampled);
        self.read_at + MAX_AGE_NS >= time && self.splice_onto(walk.steps)
    }

    /// Appends this stack's outer frames to `steps`, if the last frames of those are among its own.
    fn splice_onto(&self, steps: &mut Vec<Step>) -> bool {
        // The innermost frame differs from sample to sample, so it counts only if it is the only one.
        let first = steps
            .len()
            .saturating_sub(OVERLAP)
            .max(1)
            .min(steps.len() - 1);
        let overlap = &steps[first..];
        let Some(start) = self
            .steps
            .windows(overlap.len())
            .position(|own| own == overlap)
        else {
            return false;
        };
        let outer = &self.steps[start + overlap.len()..];
        steps.extend(outer);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::python::Role;

    /// Frames whose program counters and stack pointers follow from their numbers.
    fn steps(numbers: &[u64]) -> Vec<Step> {
        let step = |number: &u64| Step {
            pc: *number,
            sp: 16 * number,
            is_return: true,
            location: None,
            role: Role::Foreign,
        };
        numbers.iter().map(step).collect()
    }

    fn spliced(sampled: &[u64]) -> Option<Vec<u64>> {
        let earlier = DeepStack {
            steps: steps(&[1, 2, 3, 4, 5, 6, 7, 8]),
            read_at: 0,
        };
        let mut sampled = steps(sampled);
        earlier
            .splice_onto(&mut sampled)
            .then(|| sampled.iter().map(|step| step.pc).collect())
    }

    #[test]
    fn a_stack_gets_the_outer_frames_of_an_earlier_one_that_it_overlaps() {
        assert_eq!(
            spliced(&[90, 91, 3, 4, 5, 6]),
            Some(vec![90, 91, 3, 4, 5, 6, 7, 8])
        );
        assert_eq!(spliced(&[90, 5, 6]), Some(vec![90, 5, 6, 7, 8]));
    }

    #[test]
    fn too_short_an_overlap_joins_nothing() {
        assert_eq!(spliced(&[90, 91, 92, 4, 5, 6]), None);
    }
}
