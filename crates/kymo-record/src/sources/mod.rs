//! The kinds of data that are recorded.

pub(crate) mod causal;
pub(crate) mod counters;
pub(crate) mod functions;
pub(crate) mod gpu;
pub(crate) mod mpi;
pub(crate) mod sampling;
