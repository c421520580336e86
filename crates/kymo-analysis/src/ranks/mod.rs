//! The ranks of a parallel job, and the messages between them.

pub mod communicators;
pub mod comparison;
pub mod messages;
