//! Helpers that several sources share, and that a signal handler must not call.

pub mod guarded;
pub mod stack;
