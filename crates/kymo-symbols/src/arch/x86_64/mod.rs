//! The x86-64 registers, and what its machine code reveals about stack frames.

pub mod decoding;
pub mod frame_inference;
pub mod registers;

/// `EM_X86_64`.
pub const ELF_MACHINE: u16 = 62;
