//! What a GPU's own hardware is asked to measure: counters, or samples of instructions.
//!
//! The user's choice is checked here before the program starts, so that a mistake costs no run.
//! The agent in the profiled process does the measuring.

mod catalog;
mod choice;
mod cupti_query;
mod kernel_choice;
mod request;

pub use catalog::CounterCatalog;
pub use choice::GpuCounters;
pub use cupti_query::{CounterInfo, CounterKind};
pub use kernel_choice::KernelChoice;
pub use request::{GpuCounting, PcMethod};
