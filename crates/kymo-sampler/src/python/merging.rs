//! Merges a thread's Python frames and its native frames into one stack.
//!
//! Each native frame of the *evaluator*, CPython's bytecode loop, is replaced by the Python frames
//! that it runs. The interpreter's other frames are left out, but for the garbage collector's. Those of
//! extension modules and libraries stay.

use kymo_store::LocationId;

use super::role::Role;

/// What merging needs to know of a native frame.
#[derive(Clone, Copy)]
pub struct NativeFrame {
    pub role: Role,
    pub location: Option<LocationId>,
    /// `None` for a frame that has made no call.
    pub return_slot: Option<ReturnSlot>,
}

/// The word on the stack that holds a frame's return address. While it is unchanged, the call goes on.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ReturnSlot {
    pub address: u64,
    pub value: u64,
}

/// A thread's Python frames, outermost first.
#[derive(Clone)]
pub struct PythonLocations {
    /// The frames that each call of the evaluator runs.
    pub evaluations: Vec<Vec<LocationId>>,
    pub is_whole: bool,
    /// The marker `[unconfirmed]`, if the Python frames may be those of another moment than the
    /// native ones. It goes inside the innermost Python frame.
    pub doubt: Option<LocationId>,
}

/// Returns the merged frames, outermost first, and whether they are whole. `native` has the
/// innermost first.
pub fn merge(
    native: &[NativeFrame],
    is_native_whole: bool,
    python: &PythonLocations,
) -> (Vec<LocationId>, bool) {
    let count_evaluators = |frames: &[NativeFrame]| {
        frames
            .iter()
            .filter(|frame| frame.role == Role::Evaluator)
            .count()
    };
    let (mut native, mut is_whole) = (native, is_native_whole);
    if let Some(root) = greenlet_root(native) {
        (native, is_whole) = (&native[..root], true);
    }
    if !python.is_whole {
        // Native frames outside the outermost Python frame that was read would follow a hole.
        let mut evaluators = (0..native.len()).filter(|at| native[*at].role == Role::Evaluator);
        if let Some(last) = evaluators.nth(python.evaluations.len().saturating_sub(1)) {
            native = &native[..=last];
        }
        is_whole = false;
    }

    let mut evaluators_left = count_evaluators(native);
    let mut evaluations = python.evaluations.iter();
    // The evaluators of these are among the native frames that are missing.
    let cut_off = if is_whole || is_between_greenlets(native) {
        0
    } else {
        evaluations.len().saturating_sub(evaluators_left)
    };
    let mut merged = Vec::from_iter(evaluations.by_ref().take(cut_off).flatten().copied());
    if evaluators_left == 0 {
        merged.extend(python.doubt);
    }
    for frame in native.iter().rev() {
        match frame.role {
            Role::Foreign | Role::Greenlet | Role::Collector => merged.extend(frame.location),
            Role::Evaluator => {
                evaluators_left -= 1;
                if evaluators_left > 0 {
                    merged.extend(evaluations.next().into_iter().flatten());
                } else {
                    merged.extend(evaluations.by_ref().flatten());
                    merged.extend(python.doubt);
                }
            }
            Role::Interpreter | Role::Own => {}
        }
    }
    (merged, is_whole)
}

/// Whether the thread is in greenlet's code with no Python frame in sight. Frames that were read a
/// moment later may then be those of the next greenlet.
fn is_between_greenlets(native: &[NativeFrame]) -> bool {
    let has = |role| native.iter().any(|frame| frame.role == role);
    has(Role::Greenlet) && !has(Role::Evaluator)
}

/// The index of the frame that started the running greenlet. The frames outside it are those of
/// whichever greenlet first switched to this one.
fn greenlet_root(native: &[NativeFrame]) -> Option<usize> {
    let evaluator = native
        .iter()
        .position(|frame| frame.role == Role::Evaluator)?;
    (evaluator..native.len()).find(|index| native[*index].role == Role::Greenlet)
}

#[cfg(test)]
mod tests {
    use super::*;
    use Role::{Evaluator, Foreign, Greenlet, Interpreter};

    /// Native frames get their indexes as locations.
    fn merged(roles: &[Role], is_whole: [bool; 2], evaluations: &[&[u32]]) -> (Vec<u32>, bool) {
        let frame = |(index, role): (u32, &Role)| NativeFrame {
            role: *role,
            location: Some(LocationId(index)),
            return_slot: None,
        };
        let native: Vec<_> = (0..).zip(roles).map(frame).collect();
        let evaluations = evaluations
            .iter()
            .map(|frames| frames.iter().copied().map(LocationId).collect())
            .collect();
        let (locations, is_whole) = merge(
            &native,
            is_whole[0],
            &PythonLocations {
                evaluations,
                is_whole: is_whole[1],
                doubt: None,
            },
        );
        (locations.into_iter().map(u32::from).collect(), is_whole)
    }

    const CALLBACK: [Role; 6] = [Foreign, Evaluator, Foreign, Interpreter, Evaluator, Foreign];

    #[test]
    fn each_evaluator_becomes_its_frames() {
        let all = merged(&CALLBACK, [true; 2], &[&[10, 11], &[12]]);
        assert_eq!(all, (vec![5, 10, 11, 2, 12, 0], true));
    }

    #[test]
    fn either_stack_may_lack_its_outer_frames() {
        let python_only = merged(&CALLBACK[..3], [false, true], &[&[10, 11], &[12]]);
        assert_eq!(python_only, (vec![10, 11, 2, 12, 0], false));
        assert_eq!(
            merged(&CALLBACK, [true, false], &[&[12]]),
            (vec![12, 0], false)
        );
    }

    #[test]
    fn a_greenlet_that_is_starting_does_not_get_its_later_frames() {
        let starting = merged(&[Foreign, Greenlet, Foreign], [false, true], &[&[10, 11]]);
        assert_eq!(starting, (vec![2, 1, 0], false));
    }

    #[test]
    fn a_greenlet_has_no_frames_of_the_one_that_started_it() {
        let roles = [
            Greenlet, Evaluator, Greenlet, Evaluator, Foreign, Evaluator, Foreign,
        ];
        assert_eq!(
            merged(&roles, [true; 2], &[&[10, 11]]),
            (vec![10, 11, 0], true)
        );
    }
}
