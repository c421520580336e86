//! Completes stacks that are deeper than the part which the kernel copies with a sample.
//!
//! The outer frames of a stack change slowly. So they are read from the thread's memory a few
//! milliseconds after the sample, if that still holds the sample's outermost frames. Failing that, they
//! are taken from an earlier stack of the thread. They may have changed all the same, so the caller
//! marks such a stack.
//!
//! A thread that has returned from its deep calls leaves their frames behind in memory, and its later
//! calls overwrite only the outer ones. Reading those gives a stack that never was. So a reading that
//! departs from the earlier stack in an unlikely way counts only once a later sample leads to it too.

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
    /// The last reading that was set aside as unlikely.
    doubt: Option<Doubt>,
}

/// An unlikely reading of the outer frames.
#[derive(Clone, Copy)]
struct Doubt {
    /// Its first frame that the earlier stack does not have, or its last one if it ends early.
    frame: Step,
    read_at: u64,
}

impl DeepStack {
    /// Adds the outer frames to a walk that has used up the copy of a sample taken at `time`.
    /// Returns whether that worked.
    pub fn complete(&mut self, walk: &mut Walk, live: &mut LiveMemory, time: u64) -> bool {
        // Memory that was read after the sample is closer to it in time than a new read would be.
        if self.read_at >= time && self.splice_onto(walk.steps) {
            return true;
        }
        let sampled = walk.steps.len();
        let outermost = &walk.steps[sampled.saturating_sub(OVERLAP)..];
        let mut return_slots = outermost.iter().filter_map(Step::return_slot);
        let is_intact = return_slots.all(|slot| live.word(slot.address) == Some(slot.value));
        if is_intact
            && (walk.run(live) || walk.has_passed_main())
            && self.believes(walk, sampled, time)
        {
            self.steps.clone_from(walk.steps);
            self.read_at = clock::now();
            return true;
        }
        walk.steps.truncate(sampled);
        self.read_at + MAX_AGE_NS >= time && self.splice_onto(walk.steps)
    }

    /// Whether to accept a walk whose frames after the first `sampled` were read late.
    fn believes(&mut self, walk: &mut Walk, sampled: usize, time: u64) -> bool {
        let Some(index) = self.departure(walk.steps, sampled) else {
            return true;
        };
        let has_same_root = walk.steps.last() == self.steps.last();
        if has_same_root && walk.may_have_called(index) {
            return true;
        }
        self.confirms(walk.steps[index], time, clock::now())
    }

    /// The index of the frame at which `steps` part from this stack, if their first `sampled` join it.
    fn departure(&self, steps: &[Step], sampled: usize) -> Option<usize> {
        let mut expected = steps[..sampled].to_vec();
        if !self.splice_onto(&mut expected) || expected == steps {
            return None;
        }
        let first_other = steps
            .iter()
            .zip(&expected)
            .position(|(read, earlier)| read != earlier);
        Some(first_other.unwrap_or(steps.len() - 1))
    }

    /// Whether an unlikely frame had been read already before the sample at `time` was taken. The
    /// thread was then in its deep calls again after that reading, so a tail call explains the frame.
    fn confirms(&mut self, frame: Step, time: u64, now: u64) -> bool {
        match self.doubt {
            Some(doubt) if doubt.frame == frame => doubt.read_at < time,
            _ => {
                self.doubt = Some(Doubt {
                    frame,
                    read_at: now,
                });
                false
            }
        }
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

    fn earlier() -> DeepStack {
        DeepStack {
            steps: steps(&[1, 2, 3, 4, 5, 6, 7, 8]),
            ..DeepStack::default()
        }
    }

    fn spliced(sampled: &[u64]) -> Option<Vec<u64>> {
        let mut sampled = steps(sampled);
        earlier()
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
    fn a_reading_departs_where_it_differs_or_ends_early() {
        let departure = |numbers| earlier().departure(&steps(numbers), 3);
        assert_eq!(departure(&[90, 3, 4, 5, 6, 7, 8]), None);
        assert_eq!(departure(&[90, 3, 4, 5, 66, 7, 8]), Some(4));
        assert_eq!(departure(&[90, 3, 4, 5, 6]), Some(4));
        assert_eq!(
            departure(&[90, 91, 92, 5, 66]),
            None,
            "the earlier stack says nothing of this one"
        );
    }

    #[test]
    fn an_unlikely_frame_is_confirmed_only_by_a_sample_after_its_reading() {
        let (mut stack, frames) = (earlier(), steps(&[66, 67]));
        assert!(!stack.confirms(frames[0], 10, 50));
        assert!(!stack.confirms(frames[0], 20, 51));
        assert!(stack.confirms(frames[0], 60, 100));
        assert!(!stack.confirms(frames[1], 70, 101));
    }

    #[test]
    fn too_short_an_overlap_joins_nothing() {
        assert_eq!(spliced(&[90, 91, 92, 4, 5, 6]), None);
    }
}
