//! Reads source lines from a cubin, the ELF file that holds NVIDIA GPU code.
//!
//! A cubin is not linked: each function has a section of its own, at address zero. So this module
//! gives each instruction a *flat address*, with its section's index in the upper 32 bits and its
//! offset in the lower, and relocates the DWARF line table to those.

use std::collections::BTreeMap;
use std::path::Path;

use gimli::{AttributeValue, EndianSlice, LittleEndian};
use object::{Object, ObjectSection, ObjectSymbol, RelocationTarget};

const OFFSET_BITS: u32 = 32;
const ADDRESS_BYTES: u8 = 8;

/// The line table that `nvcc -lineinfo` has put in one cubin.
#[derive(Default)]
pub struct CubinLines {
    /// The flat address of each symbol.
    functions: BTreeMap<String, u64>,
    /// The line that holds from each flat address on. `None` marks code without a line.
    rows: BTreeMap<u64, Option<SourceLine>>,
    files: Vec<String>,
}

#[derive(Clone, Copy)]
struct SourceLine {
    /// An index into [`CubinLines::files`].
    file: usize,
    line: u64,
}

impl CubinLines {
    /// Reads the line table. Returns `None` if `binary` has none, or is not an ELF file.
    pub fn parse(binary: &[u8]) -> Option<Self> {
        let file = object::File::parse(binary).ok()?;
        let table = relocated_line_table(&file)?;
        let mut lines = Self::default();
        for symbol in file.symbols() {
            if let Ok(name) = symbol.name()
                && let Some(address) = flat_address(&symbol)
            {
                lines.functions.insert(name.into(), address);
            }
        }
        let mut offset = 0;
        while let Some(length) = lines.read_program(&table, offset) {
            offset += length;
        }
        Some(lines)
    }

    /// Adds the files and rows of the line program at `offset`, and returns that program's length.
    fn read_program(&mut self, table: &[u8], offset: usize) -> Option<usize> {
        let program = gimli::DebugLine::new(table, LittleEndian)
            .program(gimli::DebugLineOffset(offset), ADDRESS_BYTES, None, None)
            .ok()?;
        let header = program.header().clone();
        let first_file = self.files.len();
        // Before DWARF 5, files are numbered from one.
        for index in 0..=header.file_names().len() as u64 {
            let file = header.file(index);
            let folder = inline_text(file.and_then(|file| file.directory(&header)));
            let name = inline_text(file.map(|file| file.path_name()));
            let path = Path::new(&folder).join(name);
            self.files.push(path.display().to_string());
        }
        let mut rows = program.rows();
        while let Ok(Some((_, row))) = rows.next_row() {
            let line = row.line().filter(|_| !row.end_sequence());
            let source_line = line.map(|line| SourceLine {
                file: first_file.saturating_add(row.file_index() as usize),
                line: line.get(),
            });
            self.rows.insert(row.address(), source_line);
        }
        Some(header.unit_length() + usize::from(header.format().initial_length_size()))
    }

    /// Returns `file:line` for the instruction at `offset` in the function called `symbol`.
    pub fn source(&self, symbol: &str, offset: u64) -> Option<String> {
        let address = self.functions.get(symbol)?.checked_add(offset)?;
        let section_start = address >> OFFSET_BITS << OFFSET_BITS;
        let (_, row) = self.rows.range(section_start..=address).next_back()?;
        let SourceLine { file, line } = (*row)?;
        Some(format!("{}:{line}", self.files.get(file)?))
    }
}

fn flat_address<'a>(symbol: &impl ObjectSymbol<'a>) -> Option<u64> {
    let section = symbol.section_index()?.0 as u64;
    Some(section << OFFSET_BITS | symbol.address())
}

/// Returns a copy of `.debug_line` whose addresses are flat addresses.
fn relocated_line_table(file: &object::File) -> Option<Vec<u8>> {
    let section = file.section_by_name(".debug_line")?;
    let mut table = section.data().ok()?.to_vec();
    for (offset, relocation) in section.relocations() {
        if let RelocationTarget::Symbol(index) = relocation.target()
            && let Ok(symbol) = file.symbol_by_index(index)
            && let Some(target) = flat_address(&symbol)
            && let Some(rest) = table.get_mut(offset as usize..)
            && let Some(word) = rest.first_chunk_mut()
        {
            let address = u64::from_le_bytes(*word).wrapping_add(target);
            *word = address
                .wrapping_add_signed(relocation.addend())
                .to_le_bytes();
        }
    }
    Some(table)
}

/// The text of a name that stands in the line table itself. Any other name is empty.
fn inline_text(value: Option<AttributeValue<EndianSlice<LittleEndian>>>) -> String {
    match value {
        Some(AttributeValue::String(text)) => text.to_string_lossy().into_owned(),
        _ => String::new(),
    }
}
