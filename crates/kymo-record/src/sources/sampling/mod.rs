//! Stack samples.

pub(crate) mod short_threads;
