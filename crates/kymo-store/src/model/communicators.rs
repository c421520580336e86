//! The *communicators* of NCCL and RCCL: the groups of GPUs that take part in a collective
//! operation.

use serde::{Deserialize, Serialize};

/// One rank's view of a communicator. Libraries tell some of this late, or never.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Communicator {
    /// An id that all ranks of the communicator share, and no other communicator of the job.
    pub id: u64,
    /// This rank's number in the communicator, which need not be its number in the job.
    pub rank: Option<u32>,
    /// How many ranks the communicator has.
    pub size: Option<u32>,
    /// For one that was split off another, what decides `rank` once all its ranks are known.
    pub split: Option<SplitOrder>,
}

/// The ranks of a split communicator are numbered in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SplitOrder {
    /// The key that the rank gave.
    pub key: i32,
    /// The process's rank in the parent, which breaks ties.
    pub parent_rank: u32,
}

/// Names one rank of one communicator within a process. It is the key of
/// [`crate::Process::communicators`].
pub type CommunicatorHandle = u64;
