//! Sums up a run (a stored recording) in one pass over its events, and caches the result.
//!
//! | Module | Its job |
//! |---|---|
//! | [`accumulator`] | The trait for anything that reads events and can be merged |
//! | [`accumulators`] | Every accumulator, and the list from which the `Summary` is made |
//! | [`aggregator`] | The pass itself, which hands each event to the accumulators |
//! | [`summary`] | Common questions to a `Summary` |
//! | [`cache`] | Stored summaries, and adding them up |
//!
//! The other modules are what accumulators are built from.

pub mod accumulator;
pub mod accumulators;
pub mod aggregator;
pub mod cache;
pub mod call_tree;
pub mod excerpt;
pub mod folding;
pub mod interval;
pub mod kept_intervals;
pub mod long_callees;
pub mod moments;
pub mod quota;
pub mod stack_tree;
pub mod statistics;
pub mod summary;
