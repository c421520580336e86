//! Safe access to /proc, perf events, ptrace, namespaces and clocks.

#![allow(missing_docs)]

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
