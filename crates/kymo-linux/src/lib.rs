//! The Linux interfaces that a profiler uses from outside a process: `/proc`, perf events, ptrace,
//! namespaces, control groups and clocks.
//!
//! The *recorder*, which is the `kymo` process that stores a recording, reaches the kernel through
//! this crate. Process and thread ids here are always the system's, and times are nanoseconds of
//! `CLOCK_MONOTONIC`.

pub mod arch;
pub mod claim;
pub mod clock;
pub mod cpu_quota;
pub mod event_queue;
pub mod host;
pub mod inherited;
pub mod mapping;
pub mod namespaces;
pub mod perf;
pub mod proc;
pub mod programs;
pub mod ptrace;
pub mod random;
pub mod remote_memory;
pub mod signals;
