//! The parts of `kymo collective`.

pub mod flags;
pub mod table;
pub mod tuned;
