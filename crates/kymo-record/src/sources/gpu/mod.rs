//! GPU work.

pub(crate) mod decoding;
