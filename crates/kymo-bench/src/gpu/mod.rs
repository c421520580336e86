//! The sections that need an NVIDIA GPU. They run only when they are named.

pub mod collective_checks;
mod collective_command;
pub mod collective_speed;
pub mod counters;
pub mod cuda_tracing;
pub mod hazards;
pub mod workloads;
