//! Copies a run that is being recorded into one that is closed.

use std::path::Path;

use crate::format::catalog::Entry;
use crate::format::chunk::{Appender, Header, Scanner};
use crate::format::file_names;
use crate::read::damage::DamageLog;
use crate::{Anchor, Destination, Error, Result};

/// Copies what has been written of the part that has the control file `control`.
pub fn snapshot(control: &Path, destination: &Destination, anchor: Anchor) -> Result<()> {
    let (from, to) = (control.parent().unwrap_or(control), destination.part());
    // Damage is copied as it is, for the copy's readers to find.
    let open = |file: &Path| Scanner::open(file, DamageLog::default());
    // All are opened first: a flight recorder deletes old ones, and the catalog must be the newest.
    let mut sources = Vec::new();
    let mut index = file_names::first_segment(from);
    while sources.is_empty() || file_names::segment(from, index).exists() {
        match open(&file_names::segment(from, index)) {
            Ok(source) => sources.push(source),
            Err(_) if file_names::first_segment(from) > index => sources.clear(),
            Err(error) => return Err(error),
        }
        index += 1;
    }
    let path = file_names::catalog(to);
    let mut catalog = Appender::copy(open(&file_names::catalog(from))?, &path)?;
    let mut segment_bytes = Vec::new();
    for (index, source) in sources.into_iter().enumerate() {
        segment_bytes.push(Appender::copy(source, &file_names::segment(to, index))?.bytes);
    }
    let mut close = Vec::new();
    Entry::Close {
        anchor,
        first_segment: 0,
        segment_bytes,
    }
    .encode(&mut close);
    catalog
        .append(Header::CATALOG, &close)
        .map_err(Error::unwritable(&path))
}
