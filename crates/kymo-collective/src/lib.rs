//! Broadcast and AllGather, with an algorithm for each range of sizes.
//!
//! [`Settings::plan`] chooses a [`Tier`], and `schedule` turns that into each rank's steps. Both are
//! pure. A transport carries the steps out: so far the host's, whose ranks are processes.

mod host;
mod pattern;
mod policy;
mod rings;
mod schedule;
mod tuning;
mod variables;

pub use host::{Error, Group, MAX_RANKS, Room};
pub use policy::{Collective, MAX_LL_BYTES, MAX_SEGMENT, Plan, Settings, Tier};
use serde::{Deserialize, Serialize};
pub use tuning::{Crossovers, crossovers};
pub use variables::{from_variables, wants_self_test};

/// One collective operation, as every rank sees it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Operation {
    pub collective: Collective,
    /// What the root has, or what each rank contributes.
    pub bytes: u64,
    pub root: u32,
    pub is_in_place: bool,
    pub plan: Plan,
}

impl Operation {
    /// The size of each rank's result.
    pub fn output_bytes(&self, ranks: u32) -> u64 {
        self.bytes * self.collective.parts(ranks)
    }
}

/// How an operation is measured.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Trial {
    /// Untimed operations, which come first.
    pub warm_ups: u64,
    /// Timed ones. Each uses the next part of the buffers.
    pub repeats: u64,
    /// Whether ranks wait for each other after each of those.
    pub is_blocking: bool,
    /// How many more are run on new data, with every byte of the result compared.
    pub checks: u32,
    /// The size of the elements that are counted as wrong.
    pub element_bytes: u64,
}

/// What one rank has found.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Measurement {
    /// The mean of an operation.
    pub seconds: f64,
    /// In all its checks.
    pub wrong_elements: u64,
}
