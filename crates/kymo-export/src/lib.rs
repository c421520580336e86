//! Writes runs in other tools' formats. All but `firefox` stream, so that memory stays flat.

mod causal;
mod chrome;
mod coverage;
mod dispatch;
pub mod files;
mod filter;
mod firefox;
mod folded;
mod format;
mod interruption;
mod lcov;
mod parquet;
mod perfetto;
mod pprof;
mod protobuf;
mod rocpd;
mod rocprofv3;
mod shares;
mod sieve;
mod staging;
mod temporary;
mod timemory;
mod writer;

pub use dispatch::export;
pub use filter::ExportFilter;
pub use format::Format;
pub use interruption::RemoveOnSignal;
pub use parquet::PARQUET_TABLES;
pub use rocprofv3::{AgentIndex, DomainStatistics, Text as CsvText, domain_statistics};
pub use shares::SharedExport;
pub use sieve::export_filtered;
pub use staging::stage;
pub use temporary::TemporaryFolder;
pub use timemory::{TimemoryOptions, TimemoryProfile};
