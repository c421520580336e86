//! Launches a program with the agent in it, or attaches to one, and stores what it does.
//!
//! One thread does all storing. Others plan patches, sample, find names and read counters, so that
//! none of those holds up the program's rings, and slow storage holds up none of them.

mod error;
mod gaps;
mod ipc;
mod news;
mod placement;
mod process;
mod rings;
mod session;
mod sources;

use std::process::ExitStatus;

use kymo_store::Destination;

pub use ipc::control::{Controlled, Wish, control};
pub use kymo_devices::metrics::offered_metrics;
// For replays of captures, which have no recorder.
pub use error::Error;
pub use kymo_config::{
    Experiments, Filter, Job, Options, Output, Period, PythonChoice, RegionMetric, RegionTrigger,
    Schedule, ScheduleClock, Scope, check_keys, default_frequency, expand, suffixed,
};
pub use kymo_devices::counting::{
    Catalog, CounterKind, GpuCounters, GpuCounting, KernelChoice, PcMethod,
};
#[doc(hidden)]
pub use kymo_devices::disassembly::{Copies, Disassembly};
pub use kymo_gpu::Definitions as CounterDefinitions;
pub use kymo_linux::host::{host_name, online_cpus};
pub use kymo_linux::perf::{DEFAULT_FREQUENCY, Event, Rate, STACK_BYTES, Trigger, max_frequency};
pub use kymo_patch::{
    Coverage, Label, MinSize, NameRules, Pattern, Selection, TraceStatus, Verdict,
};
pub use kymo_sampler::ThreadChoice;
pub use process::launch::{die_of, run_unrecorded};
pub use rings::drain_records;
pub use session::await_recorders::await_recorders;
pub use session::doctor::{Check, examine_machine};
pub use session::exit::Exit;
pub use session::post_run::post_run;
pub use session::start::{attach, record};
pub use sources::functions::offline::{
    Instrumented, Listing, Origin, binaries_of, carried_selection, instructions, instrument,
    instrument_allowing_none, simulate, source_files,
};
pub use sources::functions::region_metrics::MAX_METRICS;

/// How a recording went.
pub struct Outcome {
    /// The run, and this recorder's part of it.
    pub destination: Destination,
    /// How the program ended, if Kymo launched it.
    pub status: Option<ExitStatus>,
    /// Problems that could not be written into the run itself.
    pub warnings: Vec<String>,
}
