//! Reads `/proc` and `/sys`.
//!
//! A process may end, or be hidden from us, at any moment. That is no error for a profiler, so what
//! cannot be read is simply absent: the functions here return `None` or an empty list.

mod files;
mod maps;
mod process;

pub use files::{FileIdentity, field, file_identity, names_in, number, ranges, text};
pub use maps::{Mapped, mappings, maps};
pub use process::{Task, ancestry, command, has_exited, stat, tasks, variable};
pub use procfs::process::Stat;
