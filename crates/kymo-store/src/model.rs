//! What a run holds. Times are nanoseconds of the recording host's `CLOCK_MONOTONIC`.
//!
//! The serialised field names are part of the run format.
#![allow(missing_docs)]

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// An index into [`crate::Run::names`].
pub type NameId = u32;
/// An index into [`crate::Run::processes`].
pub type ProcessId = u32;
/// An index into [`crate::Run::threads`].
pub type ThreadId = u32;
/// An index into [`crate::Run::devices`].
pub type DeviceId = u32;
/// An index into [`crate::Run::counters`].
pub type CounterId = u32;

/// An index into [`crate::Run::ranges`].
pub type RangeId = u32;

/// Where a name comes from. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Category {
    Host = 0,
    CudaApi = 1,
    CudaKernelDispatch = 2,
    CudaMemoryCopy = 3,
    /// The root region of a process. Outputs show it as `host`.
    Process = 4,
    /// A function, source file or binary in a stack.
    Symbol = 5,
    Nvtx = 6,
    Nccl = 7,
    CudaMemoryAllocation = 8,
    /// Unified memory's migrations and faults.
    CudaPageMigration = 9,
    Mpi = 10,
    OpenMp = 11,
    Kokkos = 12,
    Pthread = 13,
    Numa = 14,
    Ucx = 15,
    Shmem = 16,
    VaApi = 17,
    User = 18,
    Roctx = 19,
}

impl Category {
    /// Every category, in the order of their numbers.
    pub const ALL: [Self; 20] = [
        Self::Host,
        Self::CudaApi,
        Self::CudaKernelDispatch,
        Self::CudaMemoryCopy,
        Self::Process,
        Self::Symbol,
        Self::Nvtx,
        Self::Nccl,
        Self::CudaMemoryAllocation,
        Self::CudaPageMigration,
        Self::Mpi,
        Self::OpenMp,
        Self::Kokkos,
        Self::Pthread,
        Self::Numa,
        Self::Ucx,
        Self::Shmem,
        Self::VaApi,
        Self::User,
        Self::Roctx,
    ];

    /// Whether its names are those of spans on the host's threads.
    pub fn is_region(self) -> bool {
        !matches!(
            self,
            Self::Symbol
                | Self::CudaKernelDispatch
                | Self::CudaMemoryCopy
                | Self::CudaMemoryAllocation
                | Self::CudaPageMigration
        )
    }

    /// The word that reports and exports use.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Host | Self::Process | Self::Symbol => "host",
            Self::CudaApi => "cuda_api",
            Self::CudaKernelDispatch => "cuda_kernel_dispatch",
            Self::CudaMemoryCopy => "cuda_memory_copy",
            Self::Nvtx => "nvtx",
            Self::Nccl => "nccl",
            Self::CudaMemoryAllocation => "cuda_memory_allocation",
            Self::CudaPageMigration => "cuda_page_migration",
            Self::Mpi => "mpi",
            Self::OpenMp => "ompt",
            Self::Kokkos => "kokkos",
            Self::Pthread => "pthread",
            Self::Numa => "numa",
            Self::Ucx => "ucx",
            Self::Shmem => "shmem",
            Self::VaApi => "vaapi",
            Self::User => "user",
            Self::Roctx => "rocm_marker_api",
        }
    }
}

/// The demangled name of a region, kernel or copy.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Name {
    pub category: Category,
    pub text: String,
}

/// A span on a thread, or one slice of a span that was suspended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Region {
    pub name: NameId,
    pub start: u64,
    pub end: u64,
    /// False for a slice that continues a call: after a fiber switch, or at a window's start.
    pub is_call: bool,
    pub ending: Ending,
}

/// Why a region ended. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Returned = 0,
    /// It was left without a recorded exit, as by an exception or `longjmp`.
    Unwound = 1,
    /// It goes on later, or beyond the window.
    Suspended = 2,
    /// The process or the recording ended first.
    Unfinished = 3,
}

impl Ending {
    /// The word that exports use.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Returned => "returned",
            Self::Unwound => "unwound",
            Self::Suspended => "suspended",
            Self::Unfinished => "unfinished",
        }
    }
}

/// The machine on which a part was recorded.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Host {
    pub name: String,
    pub machine_id: String,
    pub kernel_release: String,
    pub kernel_version: String,
    pub architecture: String,
    /// Tells the clocks of one machine apart: by boot, and by time namespace.
    #[serde(default)]
    pub clock: String,
}

/// One instant on each of a host's clocks.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Anchor {
    pub time: u64,
    pub ticks: u64,
    /// Nanoseconds since 1970.
    pub wall: u64,
}

/// One process, through all its `exec`s.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Process {
    /// An index into [`crate::Run::hosts`], which the reader sets.
    #[serde(skip)]
    pub host: usize,
    /// The same for the processes of one launch. The reader sets it.
    #[serde(skip)]
    pub job: u64,
    pub pid: u32,
    pub parent_pid: u32,
    /// The file name of its last executable.
    pub name: String,
    pub arguments: Vec<String>,
    pub start: u64,
    pub end: Option<u64>,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    /// Its place in a parallel job, which its children share.
    #[serde(default)]
    pub rank: Option<u32>,
    /// How many ranks that job has.
    #[serde(default)]
    pub ranks: Option<u32>,
}

impl Process {
    /// Its name, with its rank.
    pub fn label(&self) -> String {
        self.rank.map_or(self.name.clone(), |rank| format!("{} rank {rank}", self.name))
    }

    /// The arguments as one line.
    pub fn command(&self) -> String {
        self.arguments.join(" ")
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Thread {
    pub process: ProcessId,
    pub tid: u32,
    pub name: String,
    pub start: u64,
    pub end: Option<u64>,
}

/// A GPU.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Device {
    /// An index into [`crate::Run::hosts`], which the reader sets.
    #[serde(skip)]
    pub host: usize,
    pub uuid: String,
    pub vendor: String,
    pub name: String,
}

/// A marked range, inside those that were open around it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RangePath {
    pub parent: Option<RangeId>,
    pub name: NameId,
}

/// How well the selected functions of one binary were instrumented.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Module {
    pub path: String,
    /// The build id in hexadecimal, or else another identity of the file.
    pub identity: String,
    pub exact: u64,
    /// The names of functions with an exit that has no probe, by reason.
    pub estimated: BTreeMap<String, Vec<String>>,
    /// The names of functions that were not traced, by reason.
    pub skipped: BTreeMap<String, Vec<String>>,
}

/// A function or loop that was no longer traced from some time on, to keep within a budget.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Unpatched {
    pub name: NameId,
    pub time: u64,
    /// The mean duration of its calls until then.
    pub mean_ns: u64,
}

/// A quantity that is read from time to time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Counter {
    pub name: String,
    /// `B`, `ns`, `Hz`, `%`, or nothing for a count.
    pub unit: String,
    /// The word that exports use for its source.
    pub category: String,
    /// Whether its readings are increases, which add up.
    pub is_total: bool,
}

/// What triggers samples.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sampling {
    pub event: String,
    /// Whether weights are nanoseconds of CPU time.
    pub is_clock: bool,
}

impl Sampling {
    /// The category of its samples in exports.
    pub fn category(&self) -> &'static str {
        if self.is_clock { "timer_sampling" } else { "overflow_sampling" }
    }
}

impl Default for Sampling {
    fn default() -> Self {
        Self { event: "cpu-clock".into(), is_clock: true }
    }
}

/// What recording cost and lost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Totals {
    pub lost_events: u64,
    /// Samples and changes of state that the kernel had no room for.
    pub lost_samples: u64,
    /// Time that the program's threads waited for room in their rings.
    pub wait_ns: u64,
    pub recorder_cpu_ns: u64,
}

/// The last part of a path that is held as text.
pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
