//! Text files, as editors on any system save them.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// UTF-8 or UTF-16, with or without a byte order mark, and else Latin-1.
pub fn decode(bytes: &[u8]) -> String {
    let wide = |unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&Vec::from_iter(
            bytes.as_chunks().0.iter().copied().map(unit),
        ))
    };
    let text = match bytes {
        [0xff, 0xfe, ..] | [_, 0, ..] => wide(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, ..] => wide(u16::from_be_bytes),
        _ => str::from_utf8(bytes).map_or_else(
            |_| bytes.iter().copied().map(char::from).collect(),
            Into::into,
        ),
    };
    text.trim_start_matches('\u{feff}').into()
}

/// A whole file, unless it is longer than `limit`.
pub fn read_text(path: &Path, limit: u64) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(limit + 1).read_to_end(&mut bytes)?;
    match bytes.len() as u64 <= limit {
        true => Ok(decode(&bytes)),
        false => Err(io::Error::other(format!("it has over {} MiB", limit >> 20))),
    }
}
