//! A file for each command: its `Arguments`, whose comments are the help text, and its `execute`.

pub mod attach;
pub mod causal;
pub mod compat;
pub mod control;
pub mod demo;
pub mod demo_workload;
pub mod diff;
pub mod doctor;
pub mod export;
pub mod generate;
pub mod import;
pub mod instrument;
pub mod list;
pub mod query;
pub mod report;
pub mod run;
mod simulate;
pub mod validate;
pub mod view;
