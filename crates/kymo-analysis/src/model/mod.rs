//! What every diagnosis asks its questions of.
//!
//! | Module | Its job |
//! |---|---|
//! | [`run_model`] | The graph of waits, the critical path, and what ran on it |
//! | [`scope`] | One phase of the run, and the gain of a repair in it |
//! | [`blame`] | Time by place in the code, and the place that a finding names |

pub mod blame;
pub mod run_model;
pub mod scope;
