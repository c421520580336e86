//! Launches a program with the agent in it, or attaches to one, and stores what it does.
//!
//! One thread does all storing. Others plan patches, sample, find names and read counters, so that
//! none of those holds up the program's rings, and slow storage holds up none of them.

mod error;
mod gaps;
mod ipc;
mod job;
mod news;
mod placement;
mod process;
mod rings;
mod session;
mod sources;
mod torchrun;

use std::path::PathBuf;
use std::process::ExitStatus;

use kymo_linux::{host, proc};
use kymo_store::{Destination, RankSet};

pub use ipc::control::{Controlled, Wish, control};
pub use kymo_devices::metrics::offered_metrics;
pub use sources::causal::{Experiments, Filter, Scope};
// For replays of captures, which have no recorder.
pub use error::Error;
pub use job::Job;
pub use kymo_devices::counting::{
    Catalog, CounterKind, GpuCounters, GpuCounting, KernelChoice, PcMethod,
};
#[doc(hidden)]
pub use kymo_devices::disassembly::{Copies, Disassembly};
pub use kymo_gpu::Definitions as CounterDefinitions;
pub use kymo_linux::host::{host_name, online_cpus};
pub use kymo_linux::perf::{DEFAULT_FREQUENCY, Event, Rate, STACK_BYTES, Trigger, max_frequency};
pub use kymo_patch::{Coverage, Floors, Label, Pattern, Rules, Selection, Status, Verdict};
pub use kymo_sampler::ThreadChoice;
pub use placement::{Output, check_keys, expand, suffixed};
pub use process::launch::{die_of, run_unrecorded};
pub use rings::drain_records;
pub use session::await_recorders::await_recorders;
pub use session::doctor::{Check, examine_machine};
pub use session::schedule::{Period, Schedule, ScheduleClock, Trigger as RegionTrigger};
pub use session::start::{attach, record};
pub use sources::functions::offline::{
    Instrumented, Listing, Origin, binaries_of, carried_selection, instructions, instrument,
    instrument_allowing_none, simulate, source_files,
};
pub use sources::functions::region_metrics::{MAX_METRICS, RegionMetric};
pub use sources::functions::{PythonChoice, default_frequency};

/// What to record, and where.
#[derive(Default)]
pub struct Options {
    /// The run to write.
    pub output: Output,
    /// Whether an existing run is replaced.
    pub force: bool,
    /// The size at which the recording ends.
    pub max_bytes: u64,
    /// The functions to trace, if any.
    pub selection: Option<Selection>,
    /// Whether an instrumented file gets the plan that it carries, even where `selection` covers it.
    pub prefers_carried: bool,
    /// The Python calls to trace, if any.
    pub python: Option<PythonChoice>,
    /// Whether stacks show the frames of Python's interpreter, and none of Python's.
    pub native_stacks: bool,
    /// The share of the time that recording may cost.
    pub budget: Option<f64>,
    /// What to measure in regions.
    pub region_metrics: Vec<RegionMetric>,
    /// When to record.
    pub schedule: Schedule,
    /// How many nanoseconds before the end are kept, if not all.
    pub last: Option<u64>,
    /// What causes samples, if stacks are sampled.
    pub trigger: Option<Trigger>,
    /// The threads to sample, if not all.
    pub threads: Option<ThreadChoice>,
    /// What to count in each thread.
    pub cpu_counters: Vec<Event>,
    /// The time between two readings of the processes' and the machine's counters, if not 100 ms.
    pub counter_period: Option<std::time::Duration>,
    /// The CPUs whose own frequencies are read, beside the mean.
    pub single_cpus: Vec<u32>,
    /// Whether kernels are named by their symbols.
    pub mangled_kernels: bool,
    /// Whether every GPU call is recorded, with its arguments.
    pub all_gpu_calls: bool,
    /// What the GPUs' hardware measures.
    pub gpu_counting: Option<GpuCounting>,
    /// What to try, in a causal run.
    pub experiments: Option<Experiments>,
    /// Whether each launch of GPU work gets its stack.
    pub launch_stacks: bool,
    /// Whether PyTorch's operators and modules are marked.
    pub torch: bool,
    /// Whether waits for pthread's locks are recorded.
    pub locks: bool,
    /// Whether Kokkos is also told of the agent in the way of its versions before 4.
    pub old_kokkos: bool,
    /// The launch that this recorder is a rank of.
    pub job: Option<Job>,
    /// Whether the recorder of a rank leaves its process group, to outlive the launcher's kill.
    /// The process must then start no further program.
    pub outlives_launcher: bool,
    /// The ranks to record, if not all.
    pub ranks: Option<RankSet>,
    /// A folder to record into, from which the part is moved at the end.
    pub spool: Option<PathBuf>,
    /// The CPUs that the recorder runs on, if not the program's.
    pub recorder_cpus: Option<Vec<u32>>,
    /// What the caller knows will be missing, with its remedy.
    pub known_gap: Option<String>,
}

/// How a recording went.
pub struct Outcome {
    /// The run, and this recorder's part of it.
    pub destination: Destination,
    /// How the program ended, if Kymo launched it.
    pub status: Option<ExitStatus>,
    /// Problems that could not be written into the run itself.
    pub warnings: Vec<String>,
}

/// The CPUs of a list such as `0,4-7`, if this machine has them all.
pub fn parse_cpus(list: &str) -> Result<Vec<u32>, String> {
    let online = host::online_cpus();
    let ranges = proc::ranges(list).filter(|all| {
        all.iter()
            .all(|it| !it.is_empty() && it.clone().all(|cpu| online.contains(&cpu)))
    });
    let advice = || {
        format!(
            "write CPUs such as 0,2-3. This machine's go up to {}",
            online.last().unwrap_or(&0)
        )
    };
    Ok(ranges
        .filter(|it| !it.is_empty())
        .ok_or_else(advice)?
        .into_iter()
        .flatten()
        .collect())
}
