//! Plans the patches that trace a binary's functions: an ELF file in, bytes to write out.
//!
//! A *window* is a run of whole instructions that is overwritten with a jump to a *trampoline*,
//! which calls the probe and runs the moved instructions. Return addresses are never changed.
//! One rule keeps the program whole: control never arrives inside a window, only at its head.

mod address_set;
mod arch;
mod parallel;
mod pattern;
mod plan;
mod planner;
mod rewrite;
mod selection;
mod units;

pub use arch::{Edit, Linked, Patches, Placement};
pub use pattern::Pattern;
pub use plan::{Function, Plan, Point, Status};
pub use planner::{Subject, Verdict, function_names};
pub use selection::{Coverage, Floors, Label, Rules, Selection};

/// It changes with this crate's source, and so whenever plans may.
pub const PLANNER: &str = env!("KYMO_PLANNER");

/// Why a whole binary is left alone.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Refusal {
    #[error(transparent)]
    Unreadable(#[from] kymo_symbols::Error),
    #[error("it is not linked. Name an executable or a shared library")]
    NotLinked,
    #[error("it is statically linked, so it cannot load Kymo's agent. Link it dynamically")]
    Static,
    #[error("it holds Go code, whose small stacks have no room for probes")]
    Go,
    #[error("it has no section headers or no code. Use a build that keeps them")]
    NoCode,
    #[error("its code spans more than 1 GiB. Trace a smaller library")]
    TooLarge,
    #[error("it is already instrumented. Instrument the original file")]
    AlreadyInstrumented,
    #[error(
        "what `kymo instrument` added to it is damaged or removed. Instrument the original file again"
    )]
    DamagedPlan,
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
