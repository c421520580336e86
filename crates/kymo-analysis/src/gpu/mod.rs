//! What GPUs ran, and why they were idle or slow.

pub mod hardware;
pub mod launch_trees;
pub mod roofline;
pub mod throttling;
pub mod usage;
