//! Writes a recorded run in the formats of other tools.
//!
//! [`export`] writes one [`Format`], and [`files`] puts the result where the user has asked for it.
//! Each format has a module, whose writer is shown the run's events in turn. All but Firefox's
//! write as they go, so that memory stays flat.

mod causal;
mod chrome;
mod coverage;
mod dispatch;
pub mod files;
mod filter;
mod filtered;
mod firefox;
mod folded;
mod format;
mod interruption;
mod lcov;
mod parquet;
mod perfetto;
mod pprof;
mod rocpd;
mod rocprofv3;
mod shares;
mod staging;
mod temporary;
mod timemory;
mod writer;

pub use dispatch::export;
pub use filter::ExportFilter;
pub use filtered::export_filtered;
pub use format::{Format, MissingData};
pub use interruption::RemoveOnSignal;
pub use parquet::PARQUET_TABLES;
pub use rocprofv3::{AgentIndex, DomainStatistics, Text as CsvText, domain_statistics};
pub use shares::SharedExport;
pub use staging::stage;
pub use temporary::TemporaryFolder;
pub use timemory::{TimemoryOptions, TimemoryProfile};
