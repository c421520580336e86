//! What has become slower or faster from one run to another.

pub mod changes;
pub mod matching;
pub mod noise;
pub mod slices;
