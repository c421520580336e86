//! Reads what an ELF binary says about its code: symbols, source lines and unwind rules.
//!
//! - [`Binary`] has the sections and symbols of a file, and [`UnwindTables`] all of its
//!   `.eh_frame`. Planning patches needs both in full.
//! - [`CodeFile`] is a binary that a profiled process has mapped. It gives the [`UnwindRule`] that
//!   unwinds one address, and reads no more of the file than that takes.
//! - [`SourceIndex`] turns addresses into function names, files and lines. [`PerfMap`] does so for
//!   code from a JIT compiler, and [`CubinLines`] for NVIDIA's GPU code.
//!
//! All addresses are those in the file, before the loader has added its bias.

mod arch;
mod binary;
mod code_file;
mod cubin;
mod demangle;
mod elf_contents;
mod go;
mod perf_map;
mod source;
mod source_frame;
#[cfg(test)]
mod test_elf;
mod unwind;

pub use arch::{CallTarget, Registers};
pub use binary::{Binary, Error, Section, Symbol};
pub use code_file::CodeFile;
pub use cubin::CubinLines;
pub use demangle::demangle;
pub use perf_map::PerfMap;
pub use source::debug_files::SYSTEM_DEBUG_FOLDER;
pub use source::index::SourceIndex;
pub use source_frame::SourceFrame;
pub use unwind::eh_frame::{FrameEntry, FrameRules, UnwindTables};
pub use unwind::rule::{StackMemory, UnwindRule};
