//! Analyses of what threads ran: traced calls, code coverage and causal experiments.

pub mod causal;
pub mod causal_estimate;
pub mod compensation;
pub mod coverage;
pub mod instances;
pub mod repeats;
pub mod thread_paths;
