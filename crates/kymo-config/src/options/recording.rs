//! [`Options`]: all that the recorder is told about one recording.
//!
//! The recorder is the `kymo` process that stores what a program does. What it stores is a *run*: a
//! folder with one *part* for each recorder, of which a parallel job has one for each rank.

use std::path::PathBuf;
use std::time::Duration;

use kymo_devices::counting::GpuCounting;
use kymo_linux::perf::{Event, Trigger};
use kymo_patch::Selection;
use kymo_sampler::ThreadChoice;
use kymo_store::RankSet;

use crate::job::place::Job;
use crate::options::experiments::Experiments;
use crate::options::output::Output;
use crate::options::python::PythonChoice;
use crate::options::region_metric::RegionMetric;
use crate::options::schedule::Schedule;

/// The size at which a recording ends, unless the user chooses another.
pub const DEFAULT_MAX_BYTES: u64 = 10 << 30;

/// What to record, and where.
#[derive(Default)]
pub struct Options {
    /// The run to write.
    pub output: Output,
    /// Whether an existing run is replaced.
    pub force: bool,
    /// The size of the run at which the recording ends.
    pub max_bytes: u64,
    /// The native functions to trace, if any.
    pub selection: Option<Selection>,
    /// Whether a file from `kymo instrument` is traced as it was instrumented, even where
    /// `selection` covers it.
    pub prefers_carried: bool,
    /// The Python calls to trace, if any.
    pub python: Option<PythonChoice>,
    /// Whether stacks show the frames of Python's interpreter, in place of Python's own.
    pub native_stacks: bool,
    /// The share of the program's time that recording may cost, from 0 to 1.
    pub budget: Option<f64>,
    /// What to measure in each traced call, beside its time.
    pub region_metrics: Vec<RegionMetric>,
    /// When to record.
    pub schedule: Schedule,
    /// How many nanoseconds before the end are kept. `None` keeps everything.
    pub last: Option<u64>,
    /// What causes stack samples. `None` takes no samples.
    pub trigger: Option<Trigger>,
    /// The threads to sample. `None` is all.
    pub threads: Option<ThreadChoice>,
    /// The perf events to count in each thread.
    pub cpu_counters: Vec<Event>,
    /// The time between two readings of the processes' and the machine's counters. `None` is 100
    /// ms.
    pub counter_period: Option<Duration>,
    /// The CPUs whose own frequencies are read, beside the mean of all.
    pub single_cpus: Vec<u32>,
    /// Whether GPU kernels are named by their mangled symbols.
    pub mangled_kernels: bool,
    /// Whether every call of a GPU runtime is recorded, with its arguments.
    pub all_gpu_calls: bool,
    /// What the GPUs' hardware measures, if anything.
    pub gpu_counting: Option<GpuCounting>,
    /// What to try, if this is a causal run.
    pub experiments: Option<Experiments>,
    /// Whether each launch of GPU work gets the stack that it was launched from.
    pub launch_stacks: bool,
    /// Whether PyTorch's operators and modules are recorded as regions.
    pub torch: bool,
    /// Whether waits for pthread's locks are recorded.
    pub locks: bool,
    /// Whether Kokkos is also told of Kymo in the way of its versions before 3.7.
    pub old_kokkos: bool,
    /// The parallel job that this recorder is a rank of, if any.
    pub job: Option<Job>,
    /// Whether the recorder of a rank leaves its process group, to outlive the launcher's kill.
    /// The process must then start no further program.
    pub outlives_launcher: bool,
    /// The ranks to record. `None` is all.
    pub ranks: Option<RankSet>,
    /// A folder to record into, from which the part is moved into the run at the end.
    pub spool: Option<PathBuf>,
    /// The CPUs that the recorder runs on. `None` is those of the program.
    pub recorder_cpus: Option<Vec<u32>>,
    /// A note for the run about data that the caller knows will be missing, with its remedy.
    pub known_gap: Option<String>,
}
