//! A file for each command.

pub mod demo;
pub mod demo_workload;
pub mod export;
pub mod report;
pub mod run;
