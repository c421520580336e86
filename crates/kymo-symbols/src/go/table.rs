//! The function table of a Go binary, `.gopclntab`, in the formats of Go 1.16 and later.
//!
//! Go's runtime needs this table for its own stack traces, so stripping leaves it. It has each
//! function's name, and for each instruction the file, the line, the inlined calls and the size of
//! the frame. Every offset in it is checked, and damage gives absent answers.

mod function;
mod locating;

use std::collections::HashMap;

pub use function::Function;

use crate::CodeFile;

/// The layouts of the table, each named after the release that brought it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Format {
    /// Functions and their data are found by pointers.
    Go116,
    /// They are found by 32-bit offsets.
    Go118,
    /// Functions also have their first line.
    Go120,
}

/// Where the parts of one binary's table are. All are addresses in the file.
pub struct Table {
    format: Format,
    function_count: u64,
    names: u64,
    /// For each compilation unit, the offsets of its files' names in `files`.
    units: u64,
    files: u64,
    /// The runs of values that change with the program counter, such as lines.
    values: u64,
    /// Each function's start and the offset of its record, in order. One more start ends the list.
    index: u64,
    /// What the offsets of code count from. Unused in [`Format::Go116`].
    text: u64,
    /// What the offsets of functions' data count from. Unused in [`Format::Go116`].
    function_data: u64,
    /// The values of pointers by their addresses, where the linker has left those to the loader.
    relocated: HashMap<u64, u64>,
}

impl Table {
    /// The function that holds `address`. `code` is the file in which the table was found.
    pub fn function_at<'a>(&'a self, code: &'a CodeFile, address: u64) -> Option<Function<'a>> {
        let (mut low, mut high) = (0, self.function_count);
        while high - low > 1 {
            let middle = low + (high - low) / 2;
            if self.index_entry(code, middle)?.start <= address {
                low = middle;
            } else {
                high = middle;
            }
        }
        let entry = self.index_entry(code, low)?;
        let addresses = entry.start..self.index_entry(code, low + 1)?.start;
        addresses
            .contains(&address)
            .then(|| Function::new(self, code, addresses, entry.record))?
    }

    fn index_entry(&self, code: &CodeFile, number: u64) -> Option<IndexEntry> {
        let (start, record_offset) = if self.format == Format::Go116 {
            let place = self.index.checked_add(number.checked_mul(16)?)?;
            (
                self.pointer_at(code, place)?,
                code.word_at(place.checked_add(8)?)?,
            )
        } else {
            let pair = code.word_at(self.index.checked_add(number.checked_mul(8)?)?)?;
            (self.text.checked_add(pair & 0xffff_ffff)?, pair >> 32)
        };
        // The entry that ends the list has no record.
        Some(IndexEntry {
            start,
            record: self.index.wrapping_add(record_offset),
        })
    }

    fn pointer_at(&self, code: &CodeFile, address: u64) -> Option<u64> {
        self.relocated
            .get(&address)
            .copied()
            .or_else(|| code.word_at(address))
    }
}

struct IndexEntry {
    start: u64,
    record: u64,
}
