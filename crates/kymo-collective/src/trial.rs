//! How an operation is to be measured, and what each rank (participant) then reports.

use serde::{Deserialize, Serialize};

/// How often an operation is run, timed and checked.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Trial {
    /// The number of untimed operations, which come first.
    pub warm_ups: u64,
    /// The number of timed operations. Each uses the next part of the buffers.
    pub repeats: u64,
    /// Whether ranks wait for each other after each operation.
    pub is_blocking: bool,
    /// How many more operations are run on new data, with every byte of the result compared.
    pub checks: u32,
    /// The size of an element. Checks count wrong elements, and not wrong bytes.
    pub element_bytes: u64,
    /// Options that the host transport ignores.
    pub cuda: CudaTrial,
}

/// The ways to measure that only GPUs have.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct CudaTrial {
    /// Unless this is zero, the timed operations become a graph, which is launched this often.
    pub graph_launches: u32,
    /// Whether the time ends when all work is enqueued, and not when it is done.
    pub is_cpu_time: bool,
    /// Further operations, which the GPU's own clock times.
    pub device_rounds: Option<DeviceRounds>,
}

/// Operations that the GPU's clock times. Where they need no copy engine, they follow each other
/// within one kernel, so the cost of a launch is left out.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeviceRounds {
    /// The number of untimed operations, which come first.
    pub skipped: u32,
    pub timed: u32,
    /// Whether the result of the last one is compared with the right one.
    pub is_checked: bool,
}

/// What [`DeviceRounds`] took on one rank.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct DeviceTime {
    /// The mean time of an operation, from the start of the first block to the end of the last.
    pub seconds: f64,
    /// The thread blocks that ran. Beside copy engines, there is only one.
    pub blocks: u32,
}

/// What one rank has found in a trial.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Measurement {
    /// The mean time of an operation.
    pub seconds: f64,
    /// The sum over all of the rank's checks.
    pub wrong_elements: u64,
    /// Present if [`CudaTrial::device_rounds`] asks for it.
    pub on_device: Option<DeviceTime>,
}
