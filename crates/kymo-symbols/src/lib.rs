//! What an ELF binary says about its code. Addresses are those in the file, before loading.

mod arch;
mod binary;
mod code_file;
mod cubin;
mod demangle;
mod go;
mod landing_pads;
mod source;
mod unwind;
mod unwind_tables;

pub use arch::{Call, Registers};
pub use binary::{Binary, Error, Section, Symbol};
pub use code_file::CodeFile;
pub use cubin::CubinLines;
pub use demangle::demangle;
pub use source::{JitMap, SYSTEM_DEBUG_FOLDER, SourceFrame, SourceIndex};
pub use unwind::{Memory, Rule};
pub use unwind_tables::{FrameEntry, FrameRules, UnwindTables};
