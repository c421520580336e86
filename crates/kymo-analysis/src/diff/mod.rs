//! Says what has become slower or faster from one run to another, beyond the noise.
//!
//! `matching` finds the same function in both runs, `measure` takes the time and the noise of
//! everything in one run, `noise` says when a difference counts, and `changes` puts these together.

pub mod basis;
pub mod changes;
pub mod matching;
pub mod measure;
pub mod noise;
