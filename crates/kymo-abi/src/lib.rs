//! What Kymo's two halves share: the *agent*, which is a library in the profiled process, and the
//! *recorder*, which is the `kymo` process that stores what the agent sends. Both are built
//! together, so none of this is stable.
//!
//! The transport, which knows nothing of what is recorded:
//!
//! - [`config`]: the settings that the recorder passes to the agent.
//! - [`handshake`]: what passes over the socket while a process joins or loads a library.
//! - [`shared`]: the memory that a process shares with the recorder, with a ring buffer for each thread.
//! - [`record`] and [`message`]: what threads write into those rings.
//! - [`lifecycle`]: the messages that every recording has.
//! - [`process_table`]: how a process that has nothing to record is known without joining.
//!
//! The messages and data of each *source*, which is one kind of recorded data:
//!
//! - [`tracing`] and [`region_metrics`]: traced functions, and what is measured in them.
//! - [`timer`]: samples that the agent takes itself.
//! - [`causal`]: the memory and the rules of causal experiments.
//! - [`runtime`], [`mpi`] and [`va_api`]: wrapped library calls, and regions that a program names.
//! - [`python`]: where CPython keeps its frames, and the records of its calls.
//! - [`gpu`]: the records of CUPTI and rocprofiler-sdk, markers, and the stacks of launches.
//!
//! Pure logic of the agent's:
//!
//! - [`program_file`]: which programs can load the agent.
//! - [`seccomp`]: what a filter would do with a system call of the agent's.
//! - [`eh_frame`]: the unwind rules that the agent follows for the stack of a GPU launch.
#![cfg_attr(not(test), no_std)]

pub mod causal;
mod clock;
pub mod config;
pub mod eh_frame;
pub mod gpu;
pub mod handshake;
pub mod lifecycle;
pub mod message;
pub mod mpi;
pub mod process_table;
pub mod program_file;
pub mod python;
pub mod record;
pub mod region_metrics;
pub mod runtime;
pub mod seccomp;
pub mod shared;
pub mod timer;
pub mod tracing;
pub mod va_api;
mod wire;

pub use clock::{are_ticks_frozen, freeze_ticks, ticks};
