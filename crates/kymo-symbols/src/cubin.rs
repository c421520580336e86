//! The source lines of NVIDIA's GPU binaries. Each function has a section of its own, at address zero.

use std::collections::BTreeMap;

use object::{Object, ObjectSection, ObjectSymbol, RelocationTarget};

/// What `nvcc -lineinfo` has put in one.
#[derive(Default)]
pub struct CubinLines {
    /// An address here is a section's index in the upper half, and an offset in the lower.
    functions: BTreeMap<String, u64>,
    /// From each address on: an index into `files` and a line, or nothing.
    rows: BTreeMap<u64, Option<(usize, u64)>>,
    files: Vec<String>,
}

fn address<'a>(symbol: &impl ObjectSymbol<'a>) -> Option<u64> {
    Some((symbol.section_index()?.0 as u64) << 32 | symbol.address())
}

impl CubinLines {
    /// `None` if it has none, or is not such a binary.
    pub fn parse(binary: &[u8]) -> Option<Self> {
        let file = object::File::parse(binary).ok()?;
        let section = file.section_by_name(".debug_line")?;
        let mut table = section.data().ok()?.to_vec();
        for (offset, relocation) in section.relocations() {
            let RelocationTarget::Symbol(index) = relocation.target() else {
                continue;
            };
            let target = file.symbol_by_index(index).ok().and_then(|it| address(&it));
            let place = table
                .get_mut(offset as usize..)
                .and_then(|it| it.first_chunk_mut());
            if let Some((place, target)) = place.zip(target) {
                let moved = u64::from_le_bytes(*place).wrapping_add(target);
                *place = moved.wrapping_add_signed(relocation.addend()).to_le_bytes();
            }
        }
        let functions = file
            .symbols()
            .filter_map(|it| Some((it.name().ok()?.into(), address(&it)?)));
        let (mut lines, mut offset) = (
            Self {
                functions: functions.collect(),
                ..Self::default()
            },
            0,
        );
        while let Some(length) = lines.read_program(&table, offset) {
            offset += length;
        }
        Some(lines)
    }

    /// Returns its length.
    fn read_program(&mut self, table: &[u8], offset: usize) -> Option<usize> {
        let table = gimli::DebugLine::new(table, gimli::LittleEndian);
        let program = table
            .program(gimli::DebugLineOffset(offset), 8, None, None)
            .ok()?;
        let header = program.header().clone();
        let text = |it| match it {
            Some(gimli::AttributeValue::String(it)) => {
                gimli::EndianSlice::to_string_lossy(&it).into_owned()
            }
            _ => String::new(),
        };
        let first = self.files.len();
        self.files
            .extend((0..=header.file_names().len() as u64).map(|index| {
                let file = header.file(index);
                let folder = text(file.and_then(|it| it.directory(&header)));
                std::path::Path::new(&folder)
                    .join(text(file.map(|it| it.path_name())))
                    .display()
                    .to_string()
            }));
        let mut rows = program.rows();
        while let Ok(Some((_, row))) = rows.next_row() {
            let line = row.line().filter(|_| !row.end_sequence());
            let file = first.saturating_add(row.file_index() as usize);
            self.rows
                .insert(row.address(), line.map(|it| (file, it.get())));
        }
        Some(header.unit_length() + usize::from(header.format().initial_length_size()))
    }

    /// As `file:line`, for an offset in the function with this symbol.
    pub fn source(&self, symbol: &str, offset: u64) -> Option<String> {
        let address = self.functions.get(symbol)?.checked_add(offset)?;
        let (file, line) = (*self
            .rows
            .range(address >> 32 << 32..=address)
            .next_back()?
            .1)?;
        Some(format!("{}:{line}", self.files.get(file)?))
    }
}
