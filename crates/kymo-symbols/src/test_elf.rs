//! Builds small x86-64 ELF files in memory, so that tests need no compiler.
//!
//! The tests of `kymo-patch` include this file too. Each section lies at the file offset that equals
//! its address, and one segment loads them all.

#![allow(dead_code, reason = "each crate's tests use only a part")]

/// The address of `.text`.
pub const TEXT: u64 = 0x1000;
/// The address of `.eh_frame`.
pub const EH_FRAME: u64 = 0x2000;
/// A free address for a section of data.
pub const DATA: u64 = 0x3000;

// Section flags.
pub const READ_ONLY: u64 = 2;
pub const WRITABLE: u64 = 3;
pub const EXECUTABLE: u64 = 6;

// Values of a symbol's `st_info`, which holds its binding and its type.
pub const LOCAL_FUNCTION: u8 = 0x02;
pub const SOURCE_FILE: u8 = 0x04;
pub const GLOBAL_LABEL: u8 = 0x10;
pub const GLOBAL_FUNCTION: u8 = 0x12;

const PROGBITS: u32 = 1;
const SYMTAB: u32 = 2;
const STRTAB: u32 = 3;
const SYMBOL_BYTES: u64 = 24;

struct TestSection {
    name: &'static str,
    kind: u32,
    flags: u64,
    /// Zero for a section that is not loaded.
    address: u64,
    bytes: Vec<u8>,
}

/// A shared library in the making.
pub struct TestElf {
    sections: Vec<TestSection>,
    symbols: Vec<u8>,
    symbol_names: Vec<u8>,
    eh_frame: Vec<u8>,
}

impl TestElf {
    /// Starts a library whose `.text` holds `code`.
    pub fn new(code: &[u8]) -> Self {
        // One common entry: version 1, no augmentation, code alignment 1, data alignment -8, the
        // return address in column 16. At a function's start, CFA = rsp + 8 and rip is at CFA - 8.
        let common = [0, 0, 0, 0, 1, 0, 1, 0x78, 16, 0x0c, 7, 8, 0x90, 1];
        let elf = Self {
            sections: Vec::new(),
            symbols: vec![0; SYMBOL_BYTES as usize],
            symbol_names: vec![0],
            eh_frame: with_length(&common),
        };
        elf.section(".text", TEXT, EXECUTABLE, code)
    }

    /// Adds a loaded section.
    pub fn section(mut self, name: &'static str, address: u64, flags: u64, bytes: &[u8]) -> Self {
        self.sections.push(TestSection {
            name,
            kind: PROGBITS,
            flags,
            address,
            bytes: bytes.into(),
        });
        self
    }

    /// Adds a symbol in `.text`.
    pub fn symbol(mut self, name: &str, address: u64, size: u64, info: u8) -> Self {
        let section: u16 = if info == SOURCE_FILE { 0xfff1 } else { 1 };
        let name_offset = add_string(&mut self.symbol_names, name);
        self.symbols.extend(name_offset.to_le_bytes());
        self.symbols.extend([info, 0]);
        self.symbols.extend(section.to_le_bytes());
        self.symbols.extend(address.to_le_bytes());
        self.symbols.extend(size.to_le_bytes());
        self
    }

    /// Adds the symbol of a global function.
    pub fn function(self, name: &str, address: u64, size: u64) -> Self {
        self.symbol(name, address, size, GLOBAL_FUNCTION)
    }

    /// Adds an entry to `.eh_frame`, with these DWARF call frame instructions.
    pub fn unwind_entry(mut self, address: u64, size: u64, instructions: &[u8]) -> Self {
        let distance_to_common = self.eh_frame.len() as u32 + 4;
        let entry = [
            &distance_to_common.to_le_bytes()[..],
            &address.to_le_bytes(),
            &size.to_le_bytes(),
            instructions,
        ];
        self.eh_frame.extend(with_length(&entry.concat()));
        self
    }

    /// Returns the bytes of the file.
    pub fn build(mut self) -> Vec<u8> {
        let eh_frame = [&self.eh_frame[..], &[0; 4]].concat();
        self = self.section(".eh_frame", EH_FRAME, READ_ONLY, &eh_frame);
        let mut sections = self.sections;
        let unloaded = |name, kind, bytes| TestSection {
            name,
            kind,
            flags: 0,
            address: 0,
            bytes,
        };
        sections.push(unloaded(".symtab", SYMTAB, self.symbols));
        sections.push(unloaded(".strtab", STRTAB, self.symbol_names));
        sections.push(unloaded(".shstrtab", STRTAB, Vec::new()));
        let mut names = vec![0];
        let name_offsets: Vec<_> = sections
            .iter()
            .map(|section| add_string(&mut names, section.name))
            .collect();
        sections.last_mut().unwrap().bytes = names;

        let section_end = |section: &TestSection| section.address + section.bytes.len() as u64;
        let loaded_bytes = sections.iter().map(section_end).max().unwrap();
        let mut file = vec![0; loaded_bytes as usize];
        let mut table = vec![0; 64];
        for (index, section) in sections.iter().enumerate() {
            let mut offset = section.address as usize;
            if offset == 0 {
                offset = file.len().next_multiple_of(8);
                file.resize(offset + section.bytes.len(), 0);
            }
            file[offset..][..section.bytes.len()].copy_from_slice(&section.bytes);
            // The symbol table links to the section after it, which has its names.
            let (link, entry_bytes) = match section.kind {
                SYMTAB => (index as u64 + 2, SYMBOL_BYTES),
                _ => (0, 0),
            };
            table.extend(name_offsets[index].to_le_bytes());
            table.extend(section.kind.to_le_bytes());
            let size = section.bytes.len() as u64;
            table.extend(words(&[
                section.flags,
                section.address,
                offset as u64,
                size,
            ]));
            table.extend(words(&[link, 1, entry_bytes]));
        }
        file.resize(file.len().next_multiple_of(8), 0);
        let headers = headers(file.len() as u64, sections.len() as u16, loaded_bytes);
        file[..headers.len()].copy_from_slice(&headers);
        file.extend(table);
        file
    }
}

/// The file's header, and the program header of its one segment.
fn headers(section_table: u64, last_section: u16, loaded_bytes: u64) -> Vec<u8> {
    let mut bytes = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec();
    bytes.extend([3, 0, 62, 0, 1, 0, 0, 0]); // A shared object for x86-64, version 1.
    bytes.extend(words(&[0, 64, section_table])); // The entry, and where the two tables are.
    bytes.extend([0; 4]); // Flags.
    for field in [64, 56, 1, 64, last_section + 1, last_section] {
        bytes.extend(field.to_le_bytes());
    }
    bytes.extend([1, 0, 0, 0, 5, 0, 0, 0]); // PT_LOAD, readable and executable.
    bytes.extend(words(&[0, 0, 0, loaded_bytes, loaded_bytes, 0x1000]));
    bytes
}

/// The little-endian bytes of `values`.
pub fn words(values: &[u64]) -> Vec<u8> {
    values.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn with_length(entry: &[u8]) -> Vec<u8> {
    [&(entry.len() as u32).to_le_bytes()[..], entry].concat()
}

/// Appends `text` to a string table, and returns its offset there.
fn add_string(table: &mut Vec<u8>, text: &str) -> u32 {
    let offset = table.len() as u32;
    table.extend(text.bytes().chain([0]));
    offset
}
