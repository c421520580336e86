//! Decodes what the agent (Kymo's library in the profiled process) forwards from CUPTI, NVIDIA's
//! profiling library. [`decoder`] takes the messages, and uses the other modules.

mod activity;
mod calls;
pub mod decoder;
mod devices;
mod handovers;
mod hardware;
mod pc_samples;
mod strings;
mod work;
