//! Stores a GPU's hardware counters, whichever vendor's library has read them.
//!
//! They are counted either in single kernels (*dispatches*), or on a whole device over time. In the
//! second case each kernel gets an estimate of its share.

pub mod collector;
pub mod estimates;
pub mod inputs;
