//! Stores the gaps whose text starts with a number. A *gap* is a note in a stored recording that says
//! what is missing from it.

use kymo_store::{Gap, PartWriter};

/// Stores a gap that reads "`count` `text`", unless the count is zero.
pub fn add_counted_gap(part: &mut PartWriter, code: &'static str, count: u64, text: &str) {
    if count > 0 {
        part.add_gap(Gap::counted(code, count, format!("{count} {text}")));
    }
}
