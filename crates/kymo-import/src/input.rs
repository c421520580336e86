//! Opens a file for reading, whatever its compression and encoding, and tells its kind.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use flate2::bufread::MultiGzDecoder;

use crate::error::{ImportError, Result};

const BUFFER_BYTES: usize = 64 << 10;
const SQLITE: &[u8] = b"SQLite format 3\0";
const GZIP: &[u8] = &[0x1f, 0x8b];

/// The text of a file, as UTF-8.
pub type Text = BufReader<Box<dyn Read>>;

/// What the start of a file says of its format.
#[derive(Clone, Copy, PartialEq)]
pub enum Syntax {
    Database,
    Json,
    /// Any other text.
    Table,
    Other,
}

fn buffered(reader: impl Read + 'static) -> Text {
    BufReader::with_capacity(BUFFER_BYTES, Box::new(reader))
}

/// Opens a file as text. A gzip file is unpacked, UTF-16 becomes UTF-8, and a byte order mark is
/// dropped.
pub fn open(path: &Path) -> Result<Text> {
    // Opening a pipe would wait, and files are read twice.
    if !path.metadata()?.is_file() {
        return Err(ImportError::new(
            "it is not a regular file. Save it to one first",
        ));
    }
    let mut bytes = buffered(File::open(path)?);
    if bytes.fill_buf()?.starts_with(GZIP) {
        bytes = buffered(MultiGzDecoder::new(bytes));
    }
    Ok(buffered(kymo_store::text::decoder(bytes)))
}

/// Tells a file's format by its first bytes, or refuses it with a remedy.
pub fn syntax(path: &Path) -> Result<Syntax> {
    let mut start = Vec::new();
    open(path)?.take(4096).read_to_end(&mut start)?;
    let refusal = match start.trim_ascii_start() {
        [] if start.len() < 4096 => "it is empty. Check that the tool that wrote it ran to its end",
        [] | [b'{' | b'[', ..] => return Ok(Syntax::Json),
        _ if start.starts_with(SQLITE) => {
            let mut packing = [0; 2];
            File::open(path)?.read_exact(&mut packing)?;
            if packing != GZIP {
                return Ok(Syntax::Database);
            }
            "it is a packed database. Unpack it with gunzip"
        }
        [b'P', b'K', 3, 4, ..] => "it is an archive or a workbook. Unpack it, or save it as CSV",
        text if text.contains(&0) => return Ok(Syntax::Other),
        _ => return Ok(Syntax::Table),
    };
    Err(ImportError::new(refusal))
}

/// The error for a file of no format that Kymo reads.
pub fn foreign() -> ImportError {
    ImportError::new(
        "it is not a Kymo run, a rocpd database, rocprofv3's CSV or JSON, or a Chrome trace. \
         Name one of those, with any text saved as UTF-8",
    )
}
