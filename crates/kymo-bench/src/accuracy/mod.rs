//! The sections that compare sampled profiles with what the programs measured themselves.

pub mod loops;
mod profilers;
mod programs;
mod score;
pub mod shares;
