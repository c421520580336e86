//! Analyses of the ranks of a parallel job: how their times differ, and how their calls match.

pub mod communicators;
pub mod comparison;
