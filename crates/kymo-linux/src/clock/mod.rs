//! The system's clocks, and the CPU's time-stamp counter (TSC).
//!
//! Recordings are dated in nanoseconds of `CLOCK_MONOTONIC`. Code in the profiled process reads the
//! much cheaper TSC instead, and [`TscClock`] converts its readings.

pub mod health;
pub mod namespace;
mod system;
mod tsc;

pub use system::{anchor, cpu_time, cpu_time_in, now, own_cpu_time, read, thread_cpu_time};
pub use tsc::{Segment, TscClock};
