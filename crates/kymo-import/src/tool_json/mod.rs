//! Imports rocprofv3's JSON, which has an object for each process.
//!
//! A process's definitions may stand anywhere among its records. So the file is read at two places:
//! one cursor runs ahead for the definitions, and another follows for the records.

mod definitions;
mod records;

use std::path::Path;

use definitions::Definitions;
use records::Records;

use crate::cursor::Cursor;
use crate::error::Result;
use crate::parts::Parts;

pub const TOP_KEY: &str = "rocprofiler-sdk-tool";

/// Opens the file, and moves to the start of the list of processes.
fn open(path: &Path) -> Result<Cursor> {
    let mut cursor = Cursor::open(path)?;
    cursor.read(|cursor| {
        cursor.enter(b'{')?;
        while cursor.key()?.is_some_and(|key| key != TOP_KEY) {
            cursor.skip()?;
        }
        cursor.enter(b'[')
    })?;
    Ok(cursor)
}

pub fn read(path: &Path, parts: &mut Parts) -> Result<()> {
    let (mut ahead, mut behind) = (open(path)?, open(path)?);
    while ahead.read(Cursor::has_item)? {
        let known = ahead.read(Definitions::read)?;
        parts.add(known.host(), |builder| {
            let mut records = Records {
                process: known.define(builder),
                known: &known,
                builder,
            };
            behind.read(|cursor| cursor.has_item().and_then(|_| records.read(cursor)))
        })?;
    }
    ahead.read(|cursor| {
        while cursor.key()?.is_some() {
            cursor.skip()?;
        }
        cursor.finish()
    })
}
