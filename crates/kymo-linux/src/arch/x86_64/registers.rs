//! Reads x86-64's general registers from the lists in which the kernel saves them.
//!
//! Unwind rules name registers by DWARF's numbers. A perf sample and a signal's context each list the
//! same registers in another order.

use kymo_symbols::Registers;

/// For each register in DWARF's order, its position in one of the kernel's lists.
pub type RegisterOrder = [usize; Registers::COUNT];

/// The registers to ask perf for: the sixteen general ones and the program counter.
pub const PERF_MASK: u64 = 0x00ff_01ff;
/// The order of the registers in a perf sample that was taken with [`PERF_MASK`].
pub const PERF_ORDER: RegisterOrder = [0, 3, 2, 1, 4, 5, 6, 7, 9, 10, 11, 12, 13, 14, 15, 16, 8];
/// The order of the registers in the `gregs` of a signal's context.
pub const SIGNAL_ORDER: RegisterOrder = [13, 12, 14, 11, 9, 8, 10, 15, 0, 1, 2, 3, 4, 5, 6, 7, 16];

/// The registers at the start of `bytes`, or `None` if that is too short.
pub fn registers(bytes: &[u8], order: RegisterOrder) -> Option<Registers> {
    let (words, _) = bytes.as_chunks::<8>();
    let words: &[_; Registers::COUNT] = words.first_chunk()?;
    let values = order.map(|position| u64::from_le_bytes(words[position]));
    Some(Registers::all(values))
}

#[cfg(test)]
mod tests {
    use libc::*;

    use super::*;

    #[test]
    fn the_signal_order_agrees_with_libc() {
        let in_dwarf_order = [
            REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI, REG_RBP, REG_RSP, REG_R8, REG_R9,
            REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15, REG_RIP,
        ];
        assert_eq!(SIGNAL_ORDER, in_dwarf_order.map(|index| index as usize));
    }
}
