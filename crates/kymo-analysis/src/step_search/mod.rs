//! Finds the steps in a stream of kernels or of calls that communicate.

pub mod marks;
pub mod pattern;
pub mod sequence;
