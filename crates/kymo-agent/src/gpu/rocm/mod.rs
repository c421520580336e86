//! Records ROCm work as a tool of rocprofiler-sdk, which calls in here when the program first uses
//! it.

mod agents;
mod buffers;
mod callbacks;
mod catalog;
mod choices;
mod counting;
mod definitions;
mod device_counting;
mod dispatch_counting;
mod flushing;
mod fork_state;
mod forks;
mod in_flight;
mod instances;
mod items;
mod loading;
mod pc_sampling;
mod rccl;
mod registration;
mod sdk;
mod selection;
mod streams;
mod tool;

pub use flushing::FLUSHER;
pub use registration::{note_module, wrapper_for};
