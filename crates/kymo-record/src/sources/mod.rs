//! The *sources*, each of which records one kind of data, and has one folder here.
//!
//! [`source::Source`] is what they have in common, and [`list::Sources`] holds one of each. To add a
//! source, write its folder, and give it a line here and one in `list.rs`.

mod budget;
mod causal;
pub mod counters;
pub mod functions;
mod gpu;
pub mod list;
mod mpi;
mod probe_costs;
mod python;
mod runtimes;
mod sampling;
pub mod source;
mod va_api;
