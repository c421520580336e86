//! The parts of `kymo collective`.

pub mod flags;
pub mod gpu_flags;
pub mod start;
pub mod table;
pub mod tuned;
