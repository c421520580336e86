//! Follows the calls of NCCL and RCCL, the vendors' libraries for communication between GPUs.
//!
//! Processes (*ranks*) that form a *communicator* all make the same *collective* calls in the same
//! order. Numbering each rank's calls therefore lets a reader match them between ranks. Each call is
//! also tied to the kernel that carries it out, as that kernel's times are the ones that matter.
//!
//! [`tracker`] does both for either vendor. [`nccl`] feeds it from NVIDIA's markers, and
//! `rocm::rccl` from AMD's records.

pub mod calls;
pub mod nccl;
pub mod numbering;
pub mod tracker;
