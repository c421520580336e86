//! The JSON of `kymo report --json`. Scripts rely on its keys: add to them, and never change them.
//!
//! Each object is a struct, and [`Report`] is the outermost. The JSON Schemas in `docs/schemas` are generated
//! from these structs, with their doc comments as descriptions. The text report is rendered from them too,
//! where it shows the same figures.

pub(crate) mod causal;
pub(crate) mod communicators;
pub(crate) mod critical_path;
pub(crate) mod efficiency;
pub(crate) mod findings;
pub(crate) mod gpu;
pub(crate) mod identity;
pub(crate) mod parallel;
pub(crate) mod profile;
pub(crate) mod recording;
pub(crate) mod regions;
mod report;
pub(crate) mod steps;

pub use report::{Report, findings_only};
