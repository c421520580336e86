//! Instructions as text.

use iced_x86::FastFormatter;

use super::instruction::decoder;

/// A line for each instruction in `bytes`, after its address.
pub fn listing(bytes: &[u8], address: u64) -> Vec<String> {
    let mut formatter = FastFormatter::new();
    formatter.options_mut().set_use_hex_prefix(true);
    formatter.options_mut().set_uppercase_hex(false);
    let line = |it: iced_x86::Instruction| {
        let mut line = format!("{:#x}: ", it.ip());
        formatter.format(&it, &mut line);
        line
    };
    decoder(bytes, address).into_iter().map(line).collect()
}
