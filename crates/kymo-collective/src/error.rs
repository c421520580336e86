//! What can go wrong.

use std::io;
use std::process::ExitStatus;
use std::time::Duration;

/// Each ends all ranks.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error(
        "the buffers need {needed} MiB, and {free} MiB are free. Use a smaller size or fewer ranks, or only -O 0"
    )]
    Memory { needed: u128, free: u64 },
    #[error("the ranks cannot be started: {0}. Check the limits (ulimit -a)")]
    Start(#[from] io::Error),
    #[error("rank {0} has ended ({1}), and so all others are ended")]
    Ended(u32, ExitStatus),
    #[error(
        "rank {0} has not answered for {1:?}, and so all are ended. If it is only slow, raise --timeout"
    )]
    Silent(u32, Duration),
    #[error(
        "rank {to} has failed the self-test: what rank {from} wrote to it did not arrive. Check that they can share memory"
    )]
    Unconnected { from: u32, to: u32 },
    #[error("there is no GPU to use: {0}. Install NVIDIA's driver, or use --transport host")]
    NoGpu(String),
    #[error("CUDA cannot be used: {0}. --transport host does without it")]
    Unusable(String),
    #[error("rank {0} has failed ({1}), and so all others are ended")]
    Failed(u32, String),
}
