//! The sampling profiler: records where a program's threads run and wait, from outside the program.
//!
//! The kernel's perf events give each sample's registers and a copy of its stack, and report thread
//! switches. A thread of the `kymo` process reads those every few milliseconds, in a *round*. It
//! unwinds the stacks, adds Python's frames, and queues [`SamplerEvent`]s for the thread that stores
//! the recording, so that slow storage does not overflow the kernel's buffers.
//!
//! Make a [`Plan`] before the program starts, and then start a [`Sampler`] with it. All times in this
//! crate are nanoseconds of `CLOCK_MONOTONIC`, and all process and thread ids are the system's.

mod agent_samples;
mod alarms;
mod blocked;
mod choice;
mod commands;
mod dispatch;
mod events;
mod gaps;
mod main_loop;
mod memory;
mod observer;
mod plan;
mod polling;
mod processes;
mod python;
mod sampler;
mod stacks;
mod threads;

pub use blocked::blocked_registers;
pub use choice::ThreadChoice;
pub use commands::{SamplerCommand, SamplerHandle};
pub use events::{SamplerEvent, SamplerQueue};
pub use memory::read_memory;
pub use plan::{Plan, Request};
pub use sampler::Sampler;
pub use stacks::address_space::Trampolines;
