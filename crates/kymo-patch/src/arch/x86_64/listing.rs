//! Disassembles x86-64 code, for the listings of functions that users can ask for.

use iced_x86::FastFormatter;

use super::instruction::decoder;

/// Returns a line such as `0x1000: push rbp` for each instruction in `bytes`, which lie at `address`.
pub fn listing(bytes: &[u8], address: u64) -> Vec<String> {
    let mut formatter = FastFormatter::new();
    formatter.options_mut().set_use_hex_prefix(true);
    formatter.options_mut().set_uppercase_hex(false);
    let mut lines = Vec::new();
    for instruction in decoder(bytes, address) {
        let mut line = format!("{:#x}: ", instruction.ip());
        formatter.format(&instruction, &mut line);
        lines.push(line);
    }
    lines
}
