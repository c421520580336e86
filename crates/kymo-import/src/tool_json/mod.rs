//! Reads rocprofv3's JSON. One cursor runs ahead for a process's definitions, which may stand
//! anywhere among its records, and another follows for those.

mod definitions;
mod records;

use std::path::Path;

use definitions::Definitions;
use records::Records;

use super::cursor::Cursor;
use super::error::Result;
use crate::parts::Parts;

pub const TOP_KEY: &str = "rocprofiler-sdk-tool";

/// At the start of the list of processes.
fn open(path: &Path) -> Result<Cursor> {
    let mut cursor = Cursor::open(path)?;
    cursor.read(|it| {
        it.enter(b'{')?;
        while it.key()?.is_some_and(|key| key != TOP_KEY) {
            it.skip()?;
        }
        it.enter(b'[')
    })?;
    Ok(cursor)
}

pub fn read(path: &Path, parts: &mut Parts) -> Result<()> {
    let (mut ahead, mut behind) = (open(path)?, open(path)?);
    while ahead.read(Cursor::has_item)? {
        let known = ahead.read(Definitions::read)?;
        parts.add(known.host(), |capture| {
            let mut records = Records {
                process: known.define(capture),
                known: &known,
                capture,
            };
            behind.read(|it| it.has_item().and_then(|_| records.read(it)))
        })?;
    }
    ahead.read(|it| {
        while it.key()?.is_some() {
            it.skip()?;
        }
        it.finish()
    })
}
