//! Turns the bytes of a user's file into text. Every crate that reads such a file does it here.
//!
//! A file is UTF-8, unless it starts with the byte order mark of UTF-16. No other encoding is
//! guessed, as a wrong guess would change names without a word.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

/// Wraps `bytes` in a reader that drops a byte order mark, and turns UTF-16 into UTF-8.
/// Other input passes through unchecked, and so at no cost.
pub fn decoder<R: Read>(bytes: R) -> impl Read + use<R> {
    DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(bytes)
}

/// Reads a whole text file, unless it has more than `max_bytes`.
/// An error's words can follow "cannot read FILE: ".
pub fn read_text(path: &Path, max_bytes: u64) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?
        .take(max_bytes.saturating_add(1))
        .read_to_end(&mut bytes)?;
    if bytes.len() as u64 > max_bytes {
        return Err(io::Error::other(format!(
            "it has over {} MiB",
            max_bytes >> 20
        )));
    }
    decode_text(&bytes)
}

/// Decodes the whole contents of a text file. An error names the first line that is not text.
pub fn decode_text(bytes: &[u8]) -> io::Result<String> {
    let mut decoded = Vec::new();
    decoder(bytes).read_to_end(&mut decoded)?;
    let mut text = String::with_capacity(decoded.len());
    for (index, line) in decoded.split_inclusive(|byte| *byte == b'\n').enumerate() {
        match str::from_utf8(line) {
            // Zero bytes are valid UTF-8, but no text has them.
            Ok(line) if !line.contains('\0') => text.push_str(line),
            _ => {
                let message = format!(
                    "line {} is not UTF-8 text. Save the file as UTF-8",
                    index + 1
                );
                return Err(io::Error::new(io::ErrorKind::InvalidData, message));
            }
        }
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(bytes: &[u8]) -> String {
        decode_text(bytes).unwrap_err().to_string()
    }

    #[test]
    fn a_byte_order_mark_chooses_the_encoding_and_is_dropped() {
        let saved: [&[u8]; 4] = [
            b"a\xc3\xa9\n",
            b"\xef\xbb\xbfa\xc3\xa9\n",
            b"\xff\xfea\0\xe9\0\n\0",
            b"\xfe\xff\0a\0\xe9\0\n",
        ];
        for bytes in saved {
            assert_eq!(decode_text(bytes).unwrap(), "aé\n");
        }
    }

    #[test]
    fn latin_1_is_refused_with_its_line() {
        assert_eq!(
            refusal(b"one\r\ngr\xf6\xdfe\r\n"),
            "line 2 is not UTF-8 text. Save the file as UTF-8"
        );
    }

    #[test]
    fn utf_16_without_its_mark_is_refused() {
        assert!(refusal(b"a\0b\0").starts_with("line 1 is not UTF-8"));
    }

    #[test]
    fn files_shorter_than_a_mark_are_read() {
        assert_eq!(decode_text(b"").unwrap(), "");
        assert_eq!(decode_text(b"a").unwrap(), "a");
    }

    #[test]
    fn a_file_may_fill_the_limit_but_not_pass_it() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(file.path(), "four").unwrap();
        assert_eq!(read_text(file.path(), 4).unwrap(), "four");
        assert!(read_text(file.path(), 3).is_err());
    }
}
