//! The things that a run describes: hosts, processes, threads, GPUs, regions and counters.
//!
//! Times are nanoseconds of the recording host's `CLOCK_MONOTONIC`. The serialised field names are
//! part of the run format.
#![allow(missing_docs)]

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Category, GpuCode, NameId, Nanos, ProcessId, RangeId, Ticks};

/// A span on a thread, or one slice of a span that was suspended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Region {
    pub name: NameId,
    pub start: Nanos,
    pub end: Nanos,
    /// Whether the slice begins a call. One that follows a fiber switch, or a window's start, only
    /// continues it.
    pub is_call: bool,
    pub ending: Ending,
}

/// Why a region ended. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Returned = 0,
    /// The region was left without a recorded exit, as by an exception or `longjmp`.
    Unwound = 1,
    /// The region goes on later, or beyond the window.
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

/// The machine on which a recorder ran.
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
    /// How many CPUs are online, if that is known.
    #[serde(default)]
    pub cpus: Option<u32>,
}

/// One instant on each of a host's clocks.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Anchor {
    pub time: Nanos,
    pub ticks: Ticks,
    /// Nanoseconds since 1970.
    pub wall: u64,
}

/// One process, through all its `exec`s.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Process {
    /// An index into [`crate::Run::hosts`], which the reader sets.
    #[serde(skip)]
    pub host: usize,
    /// An id that the processes of one launch share. The reader sets it.
    #[serde(skip)]
    pub job: u64,
    pub pid: u32,
    pub parent_pid: u32,
    /// The file name of its last executable.
    pub name: String,
    pub arguments: Vec<String>,
    pub start: Nanos,
    pub end: Option<Nanos>,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    /// The process's rank in a parallel job, which its children share.
    #[serde(default)]
    pub rank: Option<u32>,
    /// How many ranks that job has.
    #[serde(default)]
    pub ranks: Option<u32>,
    /// How many CPUs it was allowed at its start.
    #[serde(default)]
    pub cpus: Option<u32>,
    /// The process's GPU code, which the reader gathers from other entries.
    #[serde(skip)]
    pub gpu_code: GpuCode,
    /// The communicators of NCCL and RCCL, which the reader gathers likewise.
    #[serde(skip)]
    pub communicators: std::collections::BTreeMap<crate::CommunicatorHandle, crate::Communicator>,
}

impl Process {
    /// The process's name, with its rank if it has one.
    pub fn label(&self) -> String {
        self.rank.map_or(self.name.clone(), |rank| {
            format!("{} rank {rank}", self.name)
        })
    }

    /// The arguments as one line.
    pub fn command(&self) -> String {
        self.arguments.join(" ")
    }
}

/// One thread of a process.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Thread {
    pub process: ProcessId,
    pub tid: u32,
    pub name: String,
    pub start: Nanos,
    pub end: Option<Nanos>,
}

impl Thread {
    /// The name of the agent's own thread, in programs that use a GPU. It is not sampled.
    pub const OWN: &str = "kymo-flush";
}

/// A GPU.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Device {
    /// An index into [`crate::Run::hosts`], which the reader sets.
    #[serde(skip)]
    pub host: usize,
    /// The GPU's UUID, or else its PCI address.
    pub uuid: String,
    pub vendor: String,
    pub name: String,
    /// The GPU's architecture, such as `gfx942`, if it is known.
    #[serde(default)]
    pub architecture: String,
    /// The GPU's sizes and ids, by its vendor's names for them.
    #[serde(default)]
    pub properties: BTreeMap<String, u64>,
}

impl Device {
    pub const AMD: &str = "AMD";
    /// The property that is an AMD GPU's number among all CPUs and GPUs of its host.
    pub const NODE: &str = "node_id";
    /// The properties that are kept of an AMD GPU, by the names that KFD and rocprofiler-sdk share.
    pub const AMD_PROPERTIES: [&str; 15] = [
        Self::NODE,
        "simd_count",
        "max_waves_per_simd",
        "lds_size_in_kb",
        "wave_front_size",
        "num_xcc",
        "array_count",
        "simd_arrays_per_engine",
        "simd_per_cu",
        "gfx_target_version",
        "vendor_id",
        "device_id",
        "location_id",
        "domain",
        "drm_render_minor",
    ];

    /// The properties that are kept of an NVIDIA GPU.
    pub const NVIDIA_PROPERTIES: [&str; 6] = [
        "sm_count",
        "max_warps_per_sm",
        "warp_size",
        "clock_hertz",
        "l2_bytes",
        "memory_bytes_per_second",
    ];

    /// An AMD GPU. It is known by its PCI address, which the partitions of a card do not share, or
    /// else by `number`.
    pub fn amd(number: u64, product: &str, property: impl Fn(&str) -> Option<u64>) -> Self {
        let uuid = match property("location_id") {
            None | Some(0) => format!("agent-{number}"),
            Some(location) => pci_address(property("domain").unwrap_or(0), location),
        };
        let architecture = match property("gfx_target_version") {
            None | Some(0) => String::new(),
            Some(version) => gfx_name(version),
        };
        let name = match (product, &*architecture) {
            ("", "") => "GPU",
            ("", name) | (name, _) => name,
        };
        let mut properties = BTreeMap::new();
        for key in Self::AMD_PROPERTIES {
            if let Some(value) = property(key) {
                properties.insert(key.into(), value);
            }
        }
        Self {
            host: 0,
            uuid,
            vendor: Self::AMD.into(),
            name: name.into(),
            architecture,
            properties,
        }
    }
}

/// Writes a PCI address. `location` has 8 bits for the bus, 5 for the device and 3 for the function.
fn pci_address(domain: u64, location: u64) -> String {
    let (bus, device, function) = (location >> 8, location >> 3 & 31, location & 7);
    format!("{domain:04x}:{bus:02x}:{device:02x}.{function}")
}

/// The name of an AMD architecture, whose version has two decimal digits for each part: 90010 is `gfx90a`.
fn gfx_name(version: u64) -> String {
    let (major, minor, stepping) = (version / 10000, version / 100 % 100, version % 100);
    format!("gfx{major}{minor}{stepping:x}")
}

/// A marked range, inside those that were open around it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RangePath {
    pub parent: Option<RangeId>,
    pub name: NameId,
}

impl RangePath {
    /// In the path of a backward operator, the name that precedes the path of its forward one.
    pub const BACKWARD: &str = "[backward]";
}

/// How well the selected functions of one binary were instrumented.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ModuleTracing {
    pub path: String,
    /// The build id in hexadecimal, or else another identity of the file.
    pub identity: String,
    /// The number of functions that have a probe at every exit.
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
    pub time: Nanos,
    /// The mean duration of its calls until then.
    pub mean_ns: Nanos,
}

/// What tracing adds to each call, as one process has measured it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ProbeCost {
    /// The category of the regions that these probes record.
    pub category: Category,
    /// The picoseconds between the region's own start and end.
    pub inside_ps: u64,
    /// The picoseconds before and after it, which count for its caller.
    pub around_ps: u64,
}

impl ProbeCost {
    /// The cost inside and around the region together.
    pub fn whole_ps(&self) -> u64 {
        self.inside_ps.saturating_add(self.around_ps)
    }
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

impl Counter {
    /// The name of the time for which a CPU quota has stopped the program's control group.
    pub const CPU_QUOTA_THROTTLED: &str = "cpu_quota_throttled";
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
        if self.is_clock {
            "timer_sampling"
        } else {
            "overflow_sampling"
        }
    }
}

impl Default for Sampling {
    fn default() -> Self {
        Self {
            event: "cpu-clock".into(),
            is_clock: true,
        }
    }
}

/// What recording cost and lost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Totals {
    pub lost_events: u64,
    /// Samples and changes of state that the kernel had no room for.
    pub lost_samples: u64,
    /// Time that the program's threads waited for room in their rings.
    pub wait_ns: Nanos,
    pub recorder_cpu_ns: Nanos,
}

/// The last part of a path that is held as text.
pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
