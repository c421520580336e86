//! What a trampoline does around an instruction that was moved into it, on any architecture.
//!
//! [`CallProbes`] record the calls of functions. A [`Mark`] records a loop, or counts for coverage.
//! Instrumented files hold these types in postcard's encoding, which depends on the order of fields.

use serde::{Deserialize, Serialize};

/// The probes for tracing calls that run before one instruction.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct CallProbes {
    /// The function is entered here.
    pub enter: bool,
    /// The instruction leaves the function. For a conditional jump, only when it is taken.
    pub exit: bool,
    /// An exception resumes here, which ends the calls that it has unwound.
    pub resume: bool,
}

impl CallProbes {
    pub fn count(self) -> usize {
        usize::from(self.enter) + usize::from(self.exit) + usize::from(self.resume)
    }
}

/// When a mark runs, relative to its instruction. The variants are in the order of running.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Moment {
    /// At a function's entry when it is called, but not when it loops back there.
    Called,
    /// Before the instruction, however it was reached.
    Before,
    /// When the instruction jumps.
    Jumping,
    /// When the instruction runs on into the next.
    After,
}

/// What a mark does.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum MarkAction {
    /// Ends whichever loop of this stack frame is open, if one is.
    LeaveLoop,
    /// Begins the loop that has this index among the plan's functions.
    EnterLoop(u32),
    /// Adds one to the coverage counter with this index.
    Count(u32),
}

/// A probe for a loop or for coverage. Marks sort in the order in which trampolines hold them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Mark {
    /// The address of the instruction.
    pub address: u64,
    pub moment: Moment,
    pub action: MarkAction,
}
