//! The host transport: each rank is a process, and every buffer is in memory that they all map.
//! That memory has no name, so nothing outlives the processes.
//!
//! The parent (`group`) forks the ranks, and sends each one orders over a socket (`protocol`).
//! A rank (`rank`) obeys them by taking the steps of its schedule (`executor`), which copy between
//! the `buffers` and signal through the `board`.

mod board;
mod buffers;
mod executor;
mod free_memory;
pub mod group;
mod pattern;
mod protocol;
mod rank;
mod watchdog;
