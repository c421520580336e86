//! Gives sampled GPU instructions their text and source line.
//!
//! A PC sample names only a *code object*, which is a binary that was loaded onto the GPU, and an
//! offset in it. After the recording, the vendor's disassembler is run on each sampled code object.

pub(crate) mod amd;
mod copies;
mod nvidia;
mod pending;
mod tool;

pub use copies::CodeCopies;
pub use pending::Disassembly;
