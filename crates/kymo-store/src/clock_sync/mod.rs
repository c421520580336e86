//! Puts the events of several hosts on one clock.

pub mod alignment;
pub mod shifted;
