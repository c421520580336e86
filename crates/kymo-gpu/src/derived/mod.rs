//! Counters that are computed from others, in rocprofiler-sdk's language.

mod definitions;
mod expression;
mod formulas;
mod value;

pub use definitions::{Definition, Definitions};
pub use formulas::Formulas;
pub(crate) use formulas::{Circumstances, Inputs};
pub(crate) use value::Value;
