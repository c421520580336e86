//! The keys of a finding in `kymo report --json` that depend on its kind.

use schemars::JsonSchema;
use serde::Serialize;

/// The keys that depend on a finding's kind.
#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Evidence<'a> {
    /// Of `hot_function`.
    Function {
        label: &'a str,
        file: Option<&'a str>,
        module: Option<&'a str>,
    },
    /// Of `lock_contention`, `gil_contention`, `thread_imbalance` and `oversubscription`. `tid` is
    /// the busiest thread's.
    Threads {
        threads: usize,
        tid: u32,
        cpus: Option<u32>,
    },
    /// Of `rank_straggler`, `rank_imbalance` and `late_sender`. `ranks` are those that cause most of
    /// the waiting, and `rank` is the worst, which runs on `host`.
    Ranks {
        rank: u32,
        ranks: Vec<u32>,
        host: Option<&'a str>,
    },
    /// Of `serial_section`. `rank` is the one that works alone, if ranks are what waits.
    Serial { workers: u32, rank: Option<u32> },
    /// Of `small_messages`.
    Messages { calls: u64, mean_bytes: u64 },
    /// Of `slow_steps`.
    Steps { steps: u64, slowest_step: u64 },
    /// Of `host_sync`.
    Calls { call: &'a str, calls: u64 },
    /// Of `gpu_idle`.
    Idle {
        pid: u32,
        cause: &'static str,
        causes: IdleCauses,
    },
    /// Of `small_kernels`.
    Kernels { kernels: u64 },
    /// Of `pageable_copy`.
    Copies { bytes: u64 },
    /// Of `exposed_communication`.
    Communication { exposed_ns: u64 },
    /// Of `gpu_throttled`.
    Throttling { device: u32, reason: &'static str },
    /// Of the other kinds.
    None {},
}

/// A GPU's idle time, by what it waited for.
#[derive(Serialize, JsonSchema)]
pub struct IdleCauses {
    pub launch_ns: u64,
    pub synchronisation_ns: u64,
    pub copy_ns: u64,
    pub host_work_ns: u64,
}
