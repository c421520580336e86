//! The one pass that sums up a run, and the cache of its result.

pub mod aggregator;
pub mod cache;
pub mod call_tree;
pub mod stack_tree;
pub mod statistics;
pub mod summary;
