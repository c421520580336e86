//! Finds the function table of a Go binary, with no help from symbols.
//!
//! The table is recognised by its first word. The addresses that its offsets count from are in the
//! runtime's description of the module, `runtime.moduledata`, which begins with a pointer to it.

use std::collections::HashMap;

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, RelocationFlags, elf};

use super::table::{GoFormat, GoTable};
use crate::elf_contents::ElfContents;

/// The sections that may hold the table. A C linker merges it into the last, after other data.
const TABLE_SECTIONS: [&str; 3] = [".gopclntab", ".data.rel.ro.gopclntab", ".data.rel.ro"];
/// The sections that hold `runtime.moduledata`, from Go 1.26 on and before.
const MODULE_SECTIONS: [&str; 2] = [".go.module", ".noptrdata"];

// Words of `runtime.moduledata`. The first is the table's address, and the second that of its names.
const MODULE_TEXT: u64 = 22;
const MODULE_FUNCTION_DATA_GO118: u64 = 38;
const MODULE_FUNCTION_DATA_GO120: u64 = 40;

/// Returns `None` unless `file` is a Go binary with a table in a known format.
pub fn find_table(file: &ElfContents) -> Option<GoTable> {
    let elf = file.parse()?;
    // Every Go binary has this section, so other binaries are not searched.
    elf.section_by_name(".noptrdata")?;
    let (header, mut table) = words_of(&elf, &TABLE_SECTIONS)
        .find_map(|(address, word)| Some((address, read_header(file, address, word)?)))?;

    let mut module = find_module(&table, header, file, &elf);
    if module.is_none() {
        table.relocated = relative_relocations(&elf);
        module = find_module(&table, header, file, &elf);
    }
    let module = module?;
    let function_data_word = match table.format {
        GoFormat::Go116 => return Some(table),
        GoFormat::Go118 => MODULE_FUNCTION_DATA_GO118,
        GoFormat::Go120 => MODULE_FUNCTION_DATA_GO120,
    };
    table.text = table.pointer_at(file, module.checked_add(8 * MODULE_TEXT)?)?;
    table.function_data = table.pointer_at(file, module.checked_add(8 * function_data_word)?)?;
    Some(table)
}

/// Reads the header at the address `header`, if its first word is that of a table for x86-64.
fn read_header(file: &ElfContents, header: u64, first_word: u64) -> Option<GoTable> {
    // After the magic number come two zeros, the least size of an instruction and that of a pointer.
    let format = match first_word.to_le_bytes() {
        [0xfa, 0xff, 0xff, 0xff, 0, 0, 1, 8] => GoFormat::Go116,
        [0xf0, 0xff, 0xff, 0xff, 0, 0, 1, 8] => GoFormat::Go118,
        [0xf1, 0xff, 0xff, 0xff, 0, 0, 1, 8] => GoFormat::Go120,
        _ => return None,
    };
    let word = |number: u64| file.word_at(header.checked_add(8 * number)?);
    // The offsets of the parts follow the numbers of functions and of files. Since Go 1.18 one more
    // word comes before them.
    let first_offset_word = if format == GoFormat::Go116 { 3 } else { 4 };
    let part = |number: u64| header.checked_add(word(first_offset_word + number)?);
    Some(GoTable {
        format,
        function_count: word(1)?,
        names: part(0)?,
        units: part(1)?,
        files: part(2)?,
        pc_values: part(3)?,
        index: part(4)?,
        text: 0,
        function_data: 0,
        relocated: HashMap::new(),
    })
}

/// Finds the `runtime.moduledata` whose first two words point to `header` and to the table's names.
fn find_module(
    table: &GoTable,
    header: u64,
    file: &ElfContents,
    elf: &ElfFile64<LittleEndian>,
) -> Option<u64> {
    for (address, word) in words_of(elf, &MODULE_SECTIONS) {
        let pointer = table.relocated.get(&address).copied().unwrap_or(word);
        if pointer == header && table.pointer_at(file, address.checked_add(8)?)? == table.names {
            return Some(address);
        }
    }
    None
}

/// The address and the value of each word in the sections with these `names`.
fn words_of<'a>(
    elf: &'a ElfFile64<LittleEndian>,
    names: &'a [&str],
) -> impl Iterator<Item = (u64, u64)> + 'a {
    let sections = names.iter().filter_map(|name| elf.section_by_name(name));
    sections.flat_map(|section| {
        let start = section.address();
        let (words, _) = section.data().unwrap_or_default().as_chunks();
        words
            .iter()
            .zip(0u64..)
            .map(move |(word, number)| (start.wrapping_add(8 * number), u64::from_le_bytes(*word)))
    })
}

/// Reads the values of pointers from their relocations. In a position-independent binary, lld
/// leaves the pointers themselves zero.
fn relative_relocations(elf: &ElfFile64<LittleEndian>) -> HashMap<u64, u64> {
    let relative = RelocationFlags::Elf {
        r_type: elf::R_X86_64_RELATIVE,
    };
    let mut pointers = HashMap::new();
    for (address, relocation) in elf.dynamic_relocations().into_iter().flatten() {
        if relocation.flags() == relative {
            pointers.insert(address, relocation.addend() as u64);
        }
    }
    pointers
}
