//! Reads the *rings*, and turns their records into *regions*, which are timed intervals.
//!
//! A ring is a ring buffer in shared memory. Each thread of a profiled process has one, into which the
//! *agent* (Kymo's library in that process) writes entries, exits and messages.
//!
//! - [`memory`] maps the rings, and [`reader`] drains one. That is the recorder's hot loop.
//! - [`shadow_stack`] matches exits with entries, also across exceptions and [`fibers`].
//! - [`named_regions`] and [`python_calls`] follow the regions that are not patched functions.
//! - [`trigger_search`] and [`trigger_markers`] look ahead for what opens recording windows.
//! - [`handler`] says what the reader needs from the code above it.

pub mod fibers;
pub mod handler;
pub mod memory;
pub mod named_regions;
pub mod python_calls;
pub mod reader;
pub mod shadow_stack;
pub mod trigger_markers;
pub mod trigger_search;
