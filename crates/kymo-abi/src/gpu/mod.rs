//! What the agent (Kymo's library in the profiled process) sends about GPUs, and the facts about the
//! vendors' libraries that both it and the recorder (the `kymo` process that stores the data) need.
//!
//! The messages are in [`markers`], [`launch_stack`], [`nccl`], [`cupti_messages`], [`hardware`] and
//! [`rocm_items`]. Their numbers and their bytes must not change, as the tests replay captures of them
//! that were made on real GPUs.
//!
//! NVIDIA's profiling library, CUPTI, is described in [`cupti`] and [`cupti_profiler`], and AMD's in
//! [`rocprofiler`]. [`serialiser`] is the lock that gives a counted kernel a device to itself.

pub mod cupti;
pub mod cupti_messages;
pub mod cupti_profiler;
pub mod hardware;
pub mod launch_stack;
pub mod markers;
pub mod nccl;
mod notices;
pub mod rocm_items;
pub mod rocprofiler;
pub mod serialiser;

pub use launch_stack::{MAX_LAUNCH_BYTES, SHARED_STACK};
pub use markers::{Marker, MarkerKind, MarkerMessage, MarkerTexts};
pub use notices::{GpuNotice, SOURCE};
