//! Broadcast and AllGather, with an algorithm for each range of sizes.
//!
//! [`Settings::plan`] chooses a [`Tier`], and `schedule` turns that into each rank's steps. Both are
//! pure. A transport carries the steps out, as a [`Group`] of ranks: [`HostGroup`] or [`CudaGroup`].

mod cuda;
mod error;
mod host;
mod pattern;
mod policy;
mod rings;
mod schedule;
mod tuning;
mod variables;

use std::ops::Range;

pub use cuda::{Cuda, CudaGroup};
pub use error::Error;
pub use host::{HostGroup, MAX_RANKS};
pub use policy::{Collective, MAX_LL_BYTES, MAX_SEGMENT, Plan, Settings, Tier};
use serde::{Deserialize, Serialize};
pub use tuning::{Crossovers, crossovers};
pub use variables::{from_variables, wants_self_test};

/// After each output buffer's end, for checks to find stray writes in.
const GUARD_BYTES: u64 = 64;
const SELF_TEST_TRIES: u64 = 3;

/// Ranks that wait for work. Dropping it ends them.
pub trait Group {
    /// How many the ranks are spread over, which is zero on the host.
    fn gpus(&self) -> usize;

    /// For [`Settings::resident`], which the plans of operations must respect.
    fn resident_blocks(&self) -> Option<u64> {
        None
    }

    /// Each rank's process, and where its buffers are.
    fn places(&self) -> Vec<(i32, String)>;

    /// Each rank writes a new stamp to all others. Returns the writer and the reader of one that is lost.
    fn missed_link(&mut self, stamp: u64) -> Result<Option<[u32; 2]>, Error>;

    /// In order of rank. The operation must fit the room.
    fn measure(&mut self, operation: Operation, trial: Trial) -> Result<Vec<Measurement>, Error>;

    /// Lets the ranks end by themselves.
    fn finish(self: Box<Self>) -> Result<(), Error>;

    /// Fails unless all ranks reach each other, in one of a few tries.
    fn self_test(&mut self) -> Result<(), Error> {
        let mut result = Ok(());
        for stamp in 1..=SELF_TEST_TRIES {
            let Some([from, to]) = self.missed_link(stamp)? else {
                return Ok(());
            };
            result = Err(Error::Unconnected { from, to });
        }
        result
    }
}

/// What each rank needs.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct Room {
    pub ranks: u32,
    /// Zero if all operations are in place.
    pub input_bytes: u64,
    pub output_bytes: u64,
}

impl Room {
    /// If so, also at each of its places.
    fn holds(&self, operation: &Operation) -> bool {
        let input_bytes = if operation.is_in_place {
            0
        } else {
            operation.bytes
        };
        operation.output_bytes(self.ranks) <= self.output_bytes
            && input_bytes * self.places(operation) <= self.input_bytes
    }

    /// How many such operations fit side by side.
    fn places(&self, operation: &Operation) -> u64 {
        (self.output_bytes / operation.output_bytes(self.ranks).max(1)).max(1)
    }
}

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

    /// The ranks whose inputs make the result, in its order.
    fn owners(&self, ranks: u32) -> Range<u32> {
        match self.collective {
            Collective::Broadcast => self.root..self.root + 1,
            Collective::AllGather => 0..ranks,
        }
    }

    /// That of its region on a timeline.
    fn name(&self, ranks: u32) -> String {
        let (collective, tier) = (self.collective.name(), self.plan.tier.name());
        format!("{collective} {tier} {} B", self.output_bytes(ranks))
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
    /// The host has no use for it.
    pub cuda: CudaTrial,
}

/// The ways to measure that only GPUs have.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct CudaTrial {
    /// Unless it is zero, the timed operations become a graph, which is launched this often.
    pub graph_launches: u32,
    /// Whether the time ends when all is enqueued, and not when it is done.
    pub is_cpu_time: bool,
    /// More operations, which the GPU's own clock times.
    pub rounds: Option<Rounds>,
}

/// Operations that follow each other within one kernel, where they need no copy engine.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Rounds {
    pub skipped: u32,
    pub timed: u32,
    pub is_checked: bool,
}

/// What [`Rounds`] took on one rank.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct DeviceTime {
    /// The mean, from the start of its first block to the end of its last.
    pub seconds: f64,
    /// Those that ran. Beside copy engines, there is only one.
    pub blocks: u32,
}

/// What one rank has found.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Measurement {
    /// The mean of an operation.
    pub seconds: f64,
    /// In all its checks.
    pub wrong_elements: u64,
    /// If [`CudaTrial::rounds`] asks for it.
    pub on_device: Option<DeviceTime>,
}
