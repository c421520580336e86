//! What the recorder learns about GPUs from outside the profiled program.
//!
//! - [`metrics`] polls each GPU's load, power, clocks and links during a recording.
//! - [`counting`] checks the hardware counters that a user has asked for, before the program starts.
//! - [`disassembly`] gives sampled GPU instructions their text and source line, after it has ended.
//! - [`doctor`] has the GPU checks of `kymo doctor`.
//!
//! What the program itself does on a GPU is recorded by the agent, and decoded by `kymo-gpu`.

pub mod counting;
pub mod disassembly;
pub mod doctor;
pub mod metrics;
mod vendor_libraries;
