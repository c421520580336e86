//! What an ELF binary says about its code. Addresses are those in the file, before loading.

mod binary;
mod demangle;
mod landing_pads;
mod unwind_tables;

pub use binary::{Binary, Error, Section, Symbol};
pub use demangle::demangle;
pub use unwind_tables::{FrameEntry, UnwindTables};
