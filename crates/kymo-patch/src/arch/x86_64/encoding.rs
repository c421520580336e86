//! The machine code of the x86-64 jumps that patches are made of.

/// `jmp rel32`, a *long jump*, which reaches 2 GiB either way.
pub const LONG_JUMP: u8 = 0xe9;
pub const LONG_JUMP_BYTES: u64 = 5;
/// `jmp rel8`, a *short jump*.
pub const SHORT_JUMP: u8 = 0xeb;
pub const SHORT_JUMP_BYTES: u64 = 2;
/// A short jump reaches this many bytes back from its end, and one less forward.
pub const SHORT_JUMP_REACH: u64 = 128;
/// `call rel32`, which is as long as a long jump.
pub const CALL: u8 = 0xe8;
/// `int3`, which fills the bytes that must never run.
pub const TRAP: u8 = 0xcc;
/// The prefix `cs`, which means nothing in 64-bit code and only makes an instruction longer.
pub const PADDING_PREFIX: u8 = 0x2e;
/// The CPU refuses longer instructions than this.
pub const MAX_INSTRUCTION_BYTES: u64 = 15;
/// The size of a `rel32`.
pub const DISPLACEMENT_BYTES: usize = 4;

/// The `rel32` by which an instruction that ends at `end` refers to `target`.
pub fn displacement(end: u64, target: u64) -> [u8; DISPLACEMENT_BYTES] {
    (target.wrapping_sub(end) as u32).to_le_bytes()
}

/// A long jump or a call, by its `opcode`, that lies at `address` and leads to `target`.
pub fn long_branch(opcode: u8, address: u64, target: u64) -> [u8; LONG_JUMP_BYTES as usize] {
    let mut bytes = [opcode; LONG_JUMP_BYTES as usize];
    bytes[1..].copy_from_slice(&displacement(address.wrapping_add(LONG_JUMP_BYTES), target));
    bytes
}
