//! The version of the run format.

pub const FORMAT_VERSION: u32 = 2;
