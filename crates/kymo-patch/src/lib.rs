//! Plans the patches that trace a binary's functions: an ELF file in, bytes to write out.
//!
//! A *patch site* is a run of whole instructions that is overwritten with a jump to a *trampoline*.
//! The trampoline calls the *probe*, which records an event, and then runs the moved instructions.
//! Return addresses are never changed. One rule keeps the program whole: control never arrives
//! inside a patch site, only at its head.
//!
//! A [`PatchTarget`] is a binary, and a [`Selection`] says which of its functions to trace. Together
//! they give a [`Plan`], which holds wherever the binary is loaded. [`Plan::link`] turns it into the
//! trampolines and [`Patches`] for one process. This crate only computes bytes: others write them.

mod address_set;
mod arch;
mod draft;
mod embedded;
mod functions;
mod names;
mod parallel;
mod pattern;
mod plan;
mod planner;
mod probes;
mod refusal;
mod selection;
#[cfg(test)]
#[path = "../../kymo-symbols/src/test_elf.rs"]
mod test_elf;
#[cfg(test)]
mod tests;
mod units;

pub use arch::{CodeEdit, Linked, Patches, Placement};
pub use embedded::PLANNER_VERSION;
pub use functions::{CoveragePoint, PlannedFunction, TraceStatus};
pub use names::function_names;
pub use pattern::Pattern;
pub use plan::Plan;
pub use planner::{CodeSize, PatchTarget, Verdict};
pub use refusal::Refusal;
pub use selection::{Coverage, Label, MinSize, NameRules, Selection};
