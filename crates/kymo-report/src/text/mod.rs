//! The report of a run (a stored recording) for a terminal.
//!
//! A report is a series of sections, most of which are one table. Each is a function that returns its text, and
//! returns nothing if the run has no data for it.

mod brief;
mod causal;
mod communicators;
mod efficiency;
mod findings;
mod gpu;
mod overview;
mod parallel;
mod profile;
mod regions;
mod sections;
mod steps;
mod tree;

pub use brief::brief;
pub use overview::{Heading, heading};
pub use sections::{Choice, full, section_names};
