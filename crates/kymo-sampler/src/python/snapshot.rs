//! The Python frames that were read for one sample, and the test of whether they belong to it.
//!
//! The frames are read from the process's heap just after the sample. If the thread has run on
//! meanwhile, they are trusted only if its native stack shows that it was still in the same call,
//! or had not moved at all.

use super::merging::{NativeFrame, ReturnSlot};
use super::process::PythonStack;
use super::role::Role;
use crate::memory::word_in;

/// A thread that has run for longer than this since its sample is likely to be in other code.
const MAX_RUN_ON_NS: u64 = 100_000;

/// The Python frames that were read for one sample.
pub struct Snapshot {
    pub stack: PythonStack,
    /// `None` if the thread stood still from the sample to the reading.
    pub delay: Option<Delay>,
}

/// What is known of a thread that ran on before its frames were read.
pub struct Delay {
    /// Whether the innermost frames were read. If not, they were changing, and only the outer ones
    /// are known.
    pub has_inner_frames: bool,
    /// Whether two readings of its Python frames differ. It is then not inside one native call, though
    /// that call's return addresses may still lie on the unused part of the stack.
    pub is_running_python: bool,
    /// Whether it has begun to wait since the sample.
    pub has_blocked: bool,
    /// Whether its native stack is still the sample's, byte for byte. It has then most likely stood
    /// still, and only the way from the interrupt to the reader was slow, as on a busy virtual machine.
    pub is_stack_unchanged: bool,
    /// How long it has been on its CPU since the sample.
    pub ran_on_ns: u64,
    /// The sample's stack pointer.
    pub stack_start: u64,
    /// The native stack from there up, as it was at the reading.
    pub stack_bytes: Vec<u8>,
}

/// How well a snapshot matches its sample's native frames.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fit {
    /// The Python frames and the native ones make one stack that the thread really had.
    Confirmed,
    /// The frames were changing, and only the outer ones are known.
    OuterFrames,
    /// The thread had run on for long, and there is no native call to show that it stayed in place.
    Late,
    /// The thread had left the native call, or had begun to wait.
    Unrelated,
}

impl Snapshot {
    pub fn has_inner_frames(&self) -> bool {
        self.delay
            .as_ref()
            .is_none_or(|delay| delay.has_inner_frames)
    }

    /// Whether the reading was late, but shows that the thread had not moved.
    pub fn is_late_but_unmoved(&self) -> bool {
        self.delay.as_ref().is_some_and(|delay| {
            delay.is_stack_unchanged && delay.has_inner_frames && !delay.has_blocked
        })
    }

    /// Compares the snapshot with the native frames of its sample, which come innermost first.
    pub fn fit(&self, native: &[NativeFrame]) -> Fit {
        self.delay
            .as_ref()
            .map_or(Fit::Confirmed, |delay| delay.fit(native))
    }
}

impl Delay {
    fn fit(&self, native: &[NativeFrame]) -> Fit {
        // A stack that ends before the evaluator is all inside one native call.
        let is_cut_short = up_to_evaluator(native).is_empty();
        let call = if is_cut_short {
            Some(native)
        } else {
            innermost_call(native)
        };
        let is_in_same_call = call.map(|call| !self.is_running_python && self.still_holds(call));
        match (self.has_blocked, is_in_same_call) {
            (false, _) if !self.has_inner_frames => Fit::OuterFrames,
            (true, _) if !self.has_inner_frames => Fit::Unrelated,
            (false, None) if self.ran_on_ns > MAX_RUN_ON_NS && !self.is_stack_unchanged => {
                Fit::Late
            }
            (false, None | Some(true)) => Fit::Confirmed,
            (false, Some(false)) => Fit::Unrelated,
            // A system call that was sampled as it ran may then have waited.
            (true, _) if self.still_holds(up_to_evaluator(native)) => Fit::Confirmed,
            (true, _) => Fit::Unrelated,
        }
    }

    /// Whether the return addresses of these frames were still in their places.
    fn still_holds(&self, frames: &[NativeFrame]) -> bool {
        let is_in_place = |slot: ReturnSlot| {
            word_in(&self.stack_bytes, self.stack_start, slot.address) == Some(slot.value)
        };
        let mut slots = frames
            .iter()
            .filter_map(|frame| frame.return_slot)
            .peekable();
        slots.peek().is_some() && slots.all(is_in_place)
    }
}

fn up_to_evaluator(native: &[NativeFrame]) -> &[NativeFrame] {
    let evaluator = native
        .iter()
        .position(|frame| frame.role == Role::Evaluator);
    evaluator.map_or(&[], |index| &native[..=index])
}

/// The frames that tell which native call Python has made last: from the evaluator down to the
/// second foreign frame, as the first is often a dispatcher that many functions share.
pub fn innermost_call(native: &[NativeFrame]) -> Option<&[NativeFrame]> {
    let is_foreign = |index: &usize| native[*index].role == Role::Foreign;
    let innermost = (0..native.len()).find(is_foreign)?;
    let call = up_to_evaluator(&native[innermost..]);
    let evaluator = innermost + call.len().checked_sub(1)?;
    let first = (innermost..evaluator)
        .rev()
        .filter(is_foreign)
        .take(2)
        .last()?;
    Some(&native[first..=evaluator])
}

#[cfg(test)]
mod tests {
    use super::*;
    use Role::{Evaluator, Foreign, Interpreter};

    /// Frame `n` has its return address, which is `n`, in word `n` of the stack.
    fn frames(roles: &[Role]) -> Vec<NativeFrame> {
        let frame = |(index, role): (u64, &Role)| NativeFrame {
            role: *role,
            location: None,
            return_slot: (index > 0).then_some(ReturnSlot {
                address: 8 * index,
                value: index,
            }),
        };
        (0..).zip(roles).map(frame).collect()
    }

    fn fit(roles: &[Role], has_blocked: bool, words: &[u64]) -> Fit {
        let stack_bytes = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        Delay {
            has_inner_frames: true,
            is_running_python: false,
            has_blocked,
            is_stack_unchanged: false,
            ran_on_ns: 0,
            stack_start: 0,
            stack_bytes,
        }
        .fit(&frames(roles))
    }

    #[test]
    fn late_frames_are_confirmed_only_inside_the_same_native_call() {
        let in_call = [Foreign, Foreign, Foreign, Interpreter, Evaluator, Foreign];
        assert_eq!(fit(&in_call, false, &[9, 1, 2, 3, 4]), Fit::Confirmed);
        assert_eq!(fit(&in_call, false, &[9, 9, 2, 3, 4]), Fit::Unrelated);
        assert_eq!(fit(&in_call, false, &[9, 1, 2, 3, 9]), Fit::Unrelated);
        assert_eq!(
            fit(&[Interpreter, Evaluator, Foreign], false, &[]),
            Fit::Confirmed
        );
    }

    #[test]
    fn only_a_native_call_or_an_unchanged_stack_can_confirm_frames_that_were_read_long_after() {
        let stack_bytes = [9u64, 1, 2]
            .iter()
            .flat_map(|word| word.to_le_bytes())
            .collect();
        let mut delay = Delay {
            has_inner_frames: true,
            is_running_python: false,
            has_blocked: false,
            is_stack_unchanged: false,
            ran_on_ns: 3_000_000,
            stack_start: 0,
            stack_bytes,
        };
        assert_eq!(
            delay.fit(&frames(&[Interpreter, Evaluator, Foreign])),
            Fit::Late
        );
        assert_eq!(
            delay.fit(&frames(&[Foreign, Interpreter, Evaluator])),
            Fit::Confirmed
        );
        delay.is_stack_unchanged = true;
        assert_eq!(
            delay.fit(&frames(&[Interpreter, Evaluator, Foreign])),
            Fit::Confirmed
        );
    }

    #[test]
    fn stale_return_addresses_confirm_nothing_once_python_runs_again() {
        for roles in [
            &[Foreign, Interpreter, Evaluator][..],
            &[Foreign, Interpreter],
        ] {
            let mut delay = Delay {
                has_inner_frames: true,
                is_running_python: false,
                has_blocked: false,
                is_stack_unchanged: false,
                ran_on_ns: 0,
                stack_start: 0,
                stack_bytes: [9u64, 1, 2].map(u64::to_le_bytes).concat(),
            };
            assert_eq!(delay.fit(&frames(roles)), Fit::Confirmed);
            delay.is_running_python = true;
            assert_eq!(delay.fit(&frames(roles)), Fit::Unrelated);
        }
    }

    #[test]
    fn the_frames_of_a_later_wait_never_go_to_a_sample() {
        assert_eq!(fit(&[Evaluator, Foreign], true, &[0, 1]), Fit::Unrelated);
        assert_eq!(
            fit(&[Interpreter, Evaluator], true, &[9, 9]),
            Fit::Unrelated
        );
        assert_eq!(
            fit(&[Foreign, Interpreter, Evaluator], true, &[9, 1, 2]),
            Fit::Confirmed
        );
    }
}
