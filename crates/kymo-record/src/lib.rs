//! Launches a program with the agent in it, or attaches to one, and stores what it does.
//!
//! One thread does all storing. Others plan patches, sample, find names and read counters, so that
//! none of those holds up the program's rings, and slow storage holds up none of them.

mod arch;
mod clock;
mod counters;
mod doctor;
mod drain;
mod error;
mod functions;
mod gaps;
mod host;
mod joining;
mod launch;
mod news;
mod perf;
mod proc;
mod process;
mod processes;
mod recorder;
mod sampling;
mod start;
mod target;

use std::path::PathBuf;
use std::process::ExitStatus;

pub use doctor::{Check, examine_machine};
pub use error::Error;
pub use functions::Selection;
pub use perf::{Event, Rate, STACK_BYTES, Trigger, max_frequency};
pub use sampling::ThreadChoice;
pub use start::{attach, record};

/// Samples a second, unless the user chooses.
pub const DEFAULT_FREQUENCY: u32 = 1000;

/// What to record, and where.
pub struct Options {
    /// The run to write.
    pub output: Output,
    /// Whether an existing run is replaced.
    pub force: bool,
    /// The size at which the recording ends.
    pub max_bytes: u64,
    /// The functions to trace, if any.
    pub selection: Option<Selection>,
    /// What causes samples, if stacks are sampled.
    pub trigger: Option<Trigger>,
    /// The threads to sample, if not all.
    pub threads: Option<ThreadChoice>,
    /// What to count in each thread.
    pub cpu_counters: Vec<Event>,
}

/// The name of a run.
pub enum Output {
    /// This path.
    Named(PathBuf),
    /// `PROGRAM.kymo` in the current directory, with a number if that exists.
    AfterProgram,
    /// The same with another stem.
    Numbered(String),
}

/// How a recording went.
pub struct Outcome {
    /// The run's directory.
    pub run: PathBuf,
    /// How the program ended, if Kymo launched it.
    pub status: Option<ExitStatus>,
    /// Problems that could not be written into the run itself.
    pub warnings: Vec<String>,
}
