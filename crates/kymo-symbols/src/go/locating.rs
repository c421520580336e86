//! Finds a Go binary's function table, and the runtime's description of its module.

use std::collections::HashMap;

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, RelocationFlags, elf};

use super::{Format, Table};
use crate::CodeFile;

/// Where the table may be. A C linker merges it into the last, after other data.
const TABLE_SECTIONS: [&str; 3] = [".gopclntab", ".data.rel.ro.gopclntab", ".data.rel.ro"];
/// Where `runtime.moduledata` is, from Go 1.26 on and before.
const MODULE_SECTIONS: [&str; 2] = [".go.module", ".noptrdata"];

// Words of `runtime.moduledata`. The first is the table's address, and the second that of its names.
const MODULE_TEXT: u64 = 22;
const MODULE_FUNCTION_DATA_GO118: u64 = 38;
const MODULE_FUNCTION_DATA_GO120: u64 = 40;

impl Table {
    /// `None` unless `code` is a Go binary with a table in a known format.
    pub fn find(code: &CodeFile) -> Option<Self> {
        let file = ElfFile64::<LittleEndian>::parse(code.bytes()).ok()?;
        // Every Go binary has this section, so others are not searched.
        file.section_by_name(".noptrdata")?;
        let (header, mut table) = words_of(&file, &TABLE_SECTIONS)
            .find_map(|(address, word)| Some((address, Self::at(code, address, word)?)))?;

        let module = table.find_module(code, &file, header).or_else(|| {
            table.relocated = relative_relocations(&file);
            table.find_module(code, &file, header)
        })?;
        let function_data_word = match table.format {
            Format::Go116 => return Some(table),
            Format::Go118 => MODULE_FUNCTION_DATA_GO118,
            Format::Go120 => MODULE_FUNCTION_DATA_GO120,
        };
        table.text = table.pointer_at(code, module.checked_add(8 * MODULE_TEXT)?)?;
        table.function_data =
            table.pointer_at(code, module.checked_add(8 * function_data_word)?)?;
        Some(table)
    }

    /// Reads the header at `header`, if its first word is that of a table for x86-64.
    fn at(code: &CodeFile, header: u64, first_word: u64) -> Option<Self> {
        // After the magic number come two zeros, the least size of an instruction and that of a pointer.
        let format = match first_word.to_le_bytes() {
            [0xfa, 0xff, 0xff, 0xff, 0, 0, 1, 8] => Format::Go116,
            [0xf0, 0xff, 0xff, 0xff, 0, 0, 1, 8] => Format::Go118,
            [0xf1, 0xff, 0xff, 0xff, 0, 0, 1, 8] => Format::Go120,
            _ => return None,
        };
        let word = |number: u64| code.word_at(header.checked_add(8 * number)?);
        let first_offset = if format == Format::Go116 { 3 } else { 4 };
        let part = |number: u64| header.checked_add(word(first_offset + number)?);
        Some(Self {
            format,
            function_count: word(1)?,
            names: part(0)?,
            units: part(1)?,
            files: part(2)?,
            values: part(3)?,
            index: part(4)?,
            text: 0,
            function_data: 0,
            relocated: HashMap::new(),
        })
    }

    fn find_module(
        &self,
        code: &CodeFile,
        file: &ElfFile64<LittleEndian>,
        header: u64,
    ) -> Option<u64> {
        for (address, word) in words_of(file, &MODULE_SECTIONS) {
            let pointer = self.relocated.get(&address).copied().unwrap_or(word);
            if pointer == header && self.pointer_at(code, address.checked_add(8)?)? == self.names {
                return Some(address);
            }
        }
        None
    }
}

/// Each word of these sections, with its address.
fn words_of<'a>(
    file: &'a ElfFile64<LittleEndian>,
    names: &'a [&str],
) -> impl Iterator<Item = (u64, u64)> + 'a {
    let sections = names.iter().filter_map(|name| file.section_by_name(name));
    sections.flat_map(|section| {
        let (start, bytes) = (section.address(), section.data().unwrap_or_default());
        let words = bytes.as_chunks().0.iter().zip(0u64..);
        words.map(move |(word, number)| (start.wrapping_add(8 * number), u64::from_le_bytes(*word)))
    })
}

/// lld leaves the pointers of a position-independent binary zero, and has their values only here.
fn relative_relocations(file: &ElfFile64<LittleEndian>) -> HashMap<u64, u64> {
    let mut pointers = HashMap::new();
    for (address, relocation) in file.dynamic_relocations().into_iter().flatten() {
        if relocation.flags()
            == (RelocationFlags::Elf {
                r_type: elf::R_X86_64_RELATIVE,
            })
        {
            pointers.insert(address, relocation.addend() as u64);
        }
    }
    pointers
}
