//! Turns markers into ranges.
//!
//! A *marker* is a call by which the program, through NVTX, ROCTx or PyTorch, begins or ends a named
//! *range* of its own time. GPU work is charged to the ranges that were open when it was launched.

pub mod names;
pub mod ranges;
pub mod thread_ranges;
