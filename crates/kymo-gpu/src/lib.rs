//! Decodes what GPU vendors' profiling libraries record, into Kymo's event model.
//!
//! The agent (Kymo's library in the profiled process) forwards the records of NVIDIA's CUPTI and of
//! AMD's rocprofiler-sdk as they are. The recorder gives those messages to one [`Decoder`] for each
//! process, which writes events to the recording. Nothing here needs a GPU, so a [`capture`] of real
//! messages replays anywhere.
//!
//! ```text
//!            ┌─► cupti ─┐   ┌─► counts ─► launches ─► collectives
//! Decoder ───┼─► rocm ──┴───┤   (adds      (finds the   (finds the NCCL call
//!            └─► markers ───┘   counters)  launching    that a kernel carries)
//!                                          call)
//! ```
//!
//! The crate also has the language of derived counters ([`Definitions`] and [`Formulas`]), and the
//! names that AMD's tools use in their files ([`amd_files`]).

pub mod amd_files;
mod bounded;
pub mod capture;
mod collectives;
mod context;
mod counts;
mod cupti;
mod decoder;
mod derived;
mod events;
mod launches;
mod markers;
mod memory;
mod payload;
mod rocm;
mod sampled_code;
#[cfg(test)]
mod testing;
mod time_span;
mod yaml;

pub use context::Context;
pub use decoder::Decoder;
pub use derived::definitions::{Definition, Definitions};
pub use derived::formulas::Formulas;
pub use markers::names::marker_name;
pub use sampled_code::SampledCode;
pub use yaml::{YamlError, load_yaml};
