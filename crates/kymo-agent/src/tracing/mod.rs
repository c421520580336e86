//! Function tracing: patches the program's code to call the probe.

pub mod areas;
pub mod attach;
pub mod meter;
pub mod patching;
pub mod probe_cost;
pub mod source;
