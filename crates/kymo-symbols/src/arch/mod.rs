//! Everything that depends on the instruction set.
//!
//! The list below is the whole interface. Another architecture is a folder that has these items.

mod x86_64;

pub use x86_64::{
    // The `e_machine` of the binaries that can be read.
    ELF_MACHINE,
    // What single instructions say, for checking an unwind step that no table supports.
    decoding::{CallTarget, call_before, jump_targets, named_addresses, prologue_bytes},
    // The layout of a frame, for code without unwind tables.
    frame_inference::{InferredFrame, frame_pointer_frame, infer_frame, stub_frame},
    // The registers of a frame, and DWARF's numbers for the three that unwinding is about.
    registers::{FP, PC, Registers, SP},
};
