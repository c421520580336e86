//! The ways in which a group of ranks can fail to start, or fail during an operation.

use std::io;
use std::process::ExitStatus;
use std::time::Duration;

/// A failure of a transport. Every one ends all ranks.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "the buffers need {needed_mib} MiB, and {free_mib} MiB are free. Use a smaller size or \
         fewer ranks, or only -O 0"
    )]
    Memory { needed_mib: u128, free_mib: u64 },
    #[error("the ranks cannot be started: {0}. Check the limits (ulimit -a)")]
    Start(#[from] io::Error),
    #[error("rank {rank} has ended ({status}), and so all others are ended")]
    Ended { rank: u32, status: ExitStatus },
    #[error(
        "rank {rank} has not answered for {timeout:?}, and so all are ended. If it is only slow, \
         raise --timeout"
    )]
    Silent { rank: u32, timeout: Duration },
    #[error(
        "rank {to} has failed the self-test: what rank {from} wrote to it did not arrive. Check \
         that they can share memory"
    )]
    Unconnected { from: u32, to: u32 },
    /// The machine has no GPU, which is no fault unless the user asked for one.
    #[error("there is no GPU to use: {0}. Install NVIDIA's driver, or use --transport host")]
    NoGpu(String),
    /// The machine has a GPU, but something else that CUDA needs is wrong.
    #[error("CUDA cannot be used: {0}. --transport host does without it")]
    Unusable(String),
    #[error("rank {rank} has failed ({cause}), and so all others are ended")]
    Failed { rank: u32, cause: String },
}

impl Error {
    /// Fails if the buffers need more bytes than are free.
    pub fn check_memory(needed: u128, free: u64) -> Result<(), Self> {
        if needed > free.into() {
            return Err(Self::Memory {
                needed_mib: needed >> 20,
                free_mib: free >> 20,
            });
        }
        Ok(())
    }
}
