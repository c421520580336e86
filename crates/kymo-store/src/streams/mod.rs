//! One module for each kind of event, with its encoder and its decoder.

pub mod arguments;
mod buffer;
pub mod collectives;
pub mod gpu_stream;
pub mod observations;
pub mod pc_samples;
pub mod regions;
