//! The finding that a program takes long to reach its steady steps.
//!
//! A job with steps pays for its imports and for starting MPI or CUDA once, however long it runs, so
//! those do not count. In a program without steps, imports are what a slow start consists of.

use crate::model::blame::Culprit;
use crate::model::scope::Scope;
use crate::stacks::activity::Activity;
use crate::stacks::wait_class::WaitClass;

/// A slow start.
#[derive(Debug)]
pub struct SlowStart {
    /// The time until the steady steps begin. `None` if there are none, and imports are what is slow.
    pub start_up_ns: Option<u64>,
}

impl SlowStart {
    /// The code that takes the most of `start_up`, which is the time before the steady steps.
    pub(super) fn of_steps(start_up: &Scope) -> Option<(Self, Culprit)> {
        let blame = start_up.path_blame(|site| {
            let is_named = site
                .activity
                .is_some_and(|one| one.is_fixed_cost() || one == Activity::Compilation);
            !is_named && site.wait != Some(WaitClass::Peer)
        });
        let start_up_ns = Some(start_up.seen_ns(start_up.range));
        let culprit = blame.phase(&start_up.model.summary.stacks.sites)?;
        Some((Self { start_up_ns }, culprit))
    }

    /// The imports of a program without steps.
    pub(super) fn of_imports(whole: &Scope) -> Option<(Self, Culprit)> {
        let blame = whole.path_blame(|site| site.activity == Some(Activity::Import));
        let mut culprit = blame.culprit(&whole.model.summary.stacks.sites)?;
        (culprit.library_call, culprit.innermost) = (None, None);
        Some((Self { start_up_ns: None }, culprit))
    }
}
