//! What threads ran: samples, traced regions, coverage and causal experiments.

pub mod causal;
pub mod compensation;
pub mod coverage;
pub mod folding;
pub mod instances;
pub mod long_callees;
pub mod profile;
pub mod repeats;
pub mod thread_paths;
