//! Analyses of the ranks of a parallel job: how they differ, how they wait for each other, and how
//! their calls match.

pub mod activity;
pub mod analysis;
pub mod collective_times;
pub mod communicators;
pub mod comparison;
