//! Makes a run's folder, and appends to one of its parts.

pub mod directory;
pub mod gate;
pub mod roll;
pub mod secrets;
pub mod segments;
pub mod snapshot;
pub mod writer;
