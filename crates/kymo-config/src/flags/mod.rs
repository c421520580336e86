//! The flags of the commands that record, and how they become [`Options`](crate::Options).

pub(crate) mod causal;
pub(crate) mod functions;
mod gpu;
mod parsers;
mod python;
pub(crate) mod recording;
mod schedule;
pub(crate) mod sources;
pub(crate) mod translated;

pub use causal::CausalFlags;
pub use functions::{FunctionFlags, all_functions};
pub use recording::RecordingFlags;
pub use sources::SourceFlags;
pub use translated::parse_flags;
