//! Interleaves Python's frames with native ones.

use kymo_store::LocationId;

use super::Role;
use crate::sampling::walk::Step;

/// The frames that each call of the evaluator runs. Both lists have the outermost first.
pub type Evaluations = Vec<Vec<LocationId>>;

/// Returns the outermost first. `doubt` stands below Python frames that may not be those of `steps`.
pub fn merge(
    steps: &[Step],
    is_whole: bool,
    evaluations: &Evaluations,
    doubt: Option<LocationId>,
) -> Vec<LocationId> {
    let mut left = steps.iter().filter(|it| it.role == Role::Evaluator).count();
    let mut frames = evaluations.iter();
    // The evaluators of these are among the frames that are missing.
    let cut_off = if is_whole { 0 } else { evaluations.len().saturating_sub(left) };
    let mut merged = Vec::from_iter(frames.by_ref().take(cut_off).flatten().copied());
    for step in steps.iter().rev() {
        match step.role {
            Role::Foreign => merged.extend(step.location),
            Role::Evaluator => {
                left -= 1;
                let count = if left == 0 && doubt.is_none() { usize::MAX } else { 1 };
                merged.extend(frames.by_ref().take(count).flatten());
                merged.extend(doubt.filter(|_| left == 0));
            }
            Role::Interpreter | Role::Own => {}
        }
    }
    merged
}
