//! How the kernel lays out the registers of x86-64.

mod calls;
mod stopped;

pub use calls::{Attachment, ReturnFrame, SIGRETURN, attach_code};
use kymo_symbols::Registers;
pub use stopped::{Context, saved_pcs};

/// Where each register stands in a list, in the order of DWARF's numbers.
pub type Order = [usize; Registers::COUNT];

/// The general registers and the program counter, in perf's numbering.
pub const PERF_MASK: u64 = 0x00ff_01ff;
pub const PERF_ORDER: Order = [0, 3, 2, 1, 4, 5, 6, 7, 9, 10, 11, 12, 13, 14, 15, 16, 8];
/// In a signal's context.
pub const SIGNAL_ORDER: Order = [13, 12, 14, 11, 9, 8, 10, 15, 0, 1, 2, 3, 4, 5, 6, 7, 16];

pub fn registers(bytes: &[u8], order: Order) -> Option<Registers> {
    let words: &[_; Registers::COUNT] = bytes.as_chunks().0.first_chunk()?;
    Some(Registers::all(
        order.map(|index| u64::from_le_bytes(words[index])),
    ))
}
