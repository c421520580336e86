//! Derived GPU counters: those that are computed from the counters that the hardware has.
//!
//! They are written in the expression language of AMD's rocprofiler-sdk, which Kymo uses for
//! NVIDIA's counters too.
//!
//! - [`definitions`] reads the YAML files that define them, with [`parser`] for each [`expression`].
//! - [`formulas`] finds which hardware counters a choice of names needs.
//! - [`evaluation`] computes the results from the hardware's [`value`]s.

pub mod definitions;
pub mod evaluation;
pub mod expression;
pub mod formulas;
pub mod parser;
pub mod value;
