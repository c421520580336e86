//! The bytes of a run that writers and readers share: chunks, the catalog, numbers and file names.

pub mod catalog;
pub mod chunk;
pub mod file_names;
pub mod malformed;
pub mod notes;
pub mod varint;
pub mod version;
