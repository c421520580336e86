//! The parts of a Go binary's function table (`.gopclntab`), and the search of its index.

use std::collections::HashMap;
use std::ops::Range;

use crate::elf_contents::ElfContents;

/// The layouts of the table, each named after the Go release that brought it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum GoFormat {
    /// Functions and their data are found by pointers.
    Go116,
    /// Functions and their data are found by 32-bit offsets.
    Go118,
    /// Functions also have the line on which they begin.
    Go120,
}

/// The address of each part of one binary's function table.
pub struct GoTable {
    pub format: GoFormat,
    pub function_count: u64,
    /// The names of functions, each ending with a zero byte.
    pub names: u64,
    /// For each compilation unit, the offsets in `files` of the files that it uses.
    pub units: u64,
    /// The paths of source files, each ending with a zero byte.
    pub files: u64,
    /// The tables of values that change with the program counter, such as lines.
    pub pc_values: u64,
    /// Each function's start and the offset of its record, sorted. One more start ends the list.
    pub index: u64,
    /// What the offsets of code count from. Unused in [`GoFormat::Go116`].
    pub text: u64,
    /// What the offsets of functions' data count from. Unused in [`GoFormat::Go116`].
    pub function_data: u64,
    /// The values of pointers by their addresses, where the linker has left those to the loader.
    pub relocated: HashMap<u64, u64>,
}

/// What the index says about one function.
pub struct IndexedFunction {
    /// The addresses of the function's code.
    pub code: Range<u64>,
    /// The address of the function's record, a `runtime._func`.
    pub record: u64,
}

struct IndexEntry {
    code_start: u64,
    /// The offset of the function's record from the index. The last entry has no record.
    record_offset: u64,
}

impl GoTable {
    /// Finds the function that holds `address`. `file` is the one in which the table was found.
    pub fn search(&self, file: &ElfContents, address: u64) -> Option<IndexedFunction> {
        let mut low = 0;
        let mut high = self.function_count;
        while high - low > 1 {
            let middle = low + (high - low) / 2;
            if self.index_entry(file, middle)?.code_start <= address {
                low = middle;
            } else {
                high = middle;
            }
        }
        let entry = self.index_entry(file, low)?;
        let code = entry.code_start..self.index_entry(file, low + 1)?.code_start;
        let record = self.index.wrapping_add(entry.record_offset);
        code.contains(&address)
            .then_some(IndexedFunction { code, record })
    }

    fn index_entry(&self, file: &ElfContents, number: u64) -> Option<IndexEntry> {
        if self.format == GoFormat::Go116 {
            // An entry is a pointer and a 64-bit offset.
            let address = self.index.checked_add(number.checked_mul(16)?)?;
            return Some(IndexEntry {
                code_start: self.pointer_at(file, address)?,
                record_offset: file.word_at(address.checked_add(8)?)?,
            });
        }
        // An entry is two 32-bit offsets.
        let offsets = file.word_at(self.index.checked_add(number.checked_mul(8)?)?)?;
        Some(IndexEntry {
            code_start: self.text.checked_add(offsets & 0xffff_ffff)?,
            record_offset: offsets >> 32,
        })
    }

    /// The pointer at `address`, as it is after relocation.
    pub fn pointer_at(&self, file: &ElfContents, address: u64) -> Option<u64> {
        match self.relocated.get(&address) {
            Some(pointer) => Some(*pointer),
            None => file.word_at(address),
        }
    }
}
