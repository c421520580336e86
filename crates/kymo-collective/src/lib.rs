//! `kymo collective`: Broadcast and AllGather with an algorithm for each range of sizes, and a
//! benchmark of them that takes the flags of nccl-tests and prints its table.
//!
//! A *collective* is an operation in which all the *ranks* (participants) of a group exchange data.
//! An operation passes through three layers.
//!
//! 1. `policy` chooses its algorithm, called a *tier*, by its size.
//! 2. `schedule` turns that choice into the steps that each rank takes.
//! 3. A *transport* takes the steps: `host` with processes and shared memory, or `cuda` with GPUs.
//!
//! The first two are pure. `benchmark` is the command that drives all three.

mod benchmark;
mod cuda;
mod error;
mod group;
mod host;
mod operation;
mod policy;
mod rings;
mod schedule;
mod trial;
mod tuning;
mod variables;

pub use benchmark::command::run;
pub use benchmark::flags::Flags;
