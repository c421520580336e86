//! The sections and symbols of one ELF executable or shared library.
//!
//! This is a thin layer over the `object` crate. It refuses files for other CPUs, and picks the
//! best known name where several symbols share an address.

use std::ops::Range;

use object::read::elf::{ElfFile64, ElfSymbol64, ProgramHeader, SectionHeader};
use object::{
    LittleEndian, Object, ObjectKind, ObjectSection, ObjectSymbol, ObjectSymbolTable,
    RelocationTarget, SymbolIndex, elf,
};

use crate::arch;

// Offsets in the ELF header, and the values that they must hold.
const CLASS_OFFSET: usize = 4;
const CLASS_64_BIT: u8 = 2;
const BYTE_ORDER_OFFSET: usize = 5;
const LITTLE_ENDIAN: u8 = 1;
const MACHINE_OFFSET: Range<usize> = 18..20;

/// The entry of the dynamic section that holds [`DF_1_PIE`].
const DT_FLAGS_1: u64 = 0x6fff_fffb;
/// The flag that tells a position-independent executable from a shared library.
const DF_1_PIE: u64 = 1 << 27;

/// Why a file cannot be read as a binary. Each text follows the file's name in a message.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error(
        "it is not an ELF file. Name an executable or a shared library, not a script or an archive"
    )]
    NotElf,
    #[error("it is truncated or damaged ({0}). Build or copy it again")]
    Unreadable(#[from] object::Error),
    #[error("it is built for another CPU. Use a build for x86-64")]
    OtherArchitecture,
}

/// A section whose bytes are loaded into memory from the file.
#[allow(missing_docs)]
pub struct Section<'a> {
    pub name: &'a str,
    pub address: u64,
    pub bytes: &'a [u8],
    pub is_code: bool,
    pub is_writable: bool,
}

impl Section<'_> {
    /// The addresses that the section occupies.
    pub fn range(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.bytes.len() as u64)
    }
}

/// A name for an address in a section of code.
pub struct Symbol<'a> {
    /// The mangled name.
    pub name: &'a str,
    /// The address in the file.
    pub address: u64,
    /// The size in bytes. Hand-written assembly often leaves it zero.
    pub size: u64,
    /// False for a plain label or for data.
    pub is_function: bool,
    /// The end of the symbol's section.
    pub(crate) section_end: u64,
    pub(crate) rank: AliasRank,
}

/// Orders the symbols at one address, so that the name which users know best is the least.
/// Earlier fields weigh more.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct AliasRank {
    is_not_function: bool,
    has_no_size: bool,
    is_local: bool,
    leading_underscores: usize,
}

/// A symbol in code whose name has not been read yet.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SymbolRef {
    pub address: u64,
    /// The argument for [`Binary::code_symbol`].
    pub number: usize,
}

/// A parsed executable or shared library.
pub struct Binary<'a> {
    file: ElfFile64<'a, LittleEndian>,
    /// The loaded sections that are not empty, by address.
    sections: Vec<Section<'a>>,
}

impl<'a> Binary<'a> {
    /// Reads the headers of the file whose contents are `bytes`.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        if !bytes.starts_with(b"\x7fELF") {
            return Err(Error::NotElf);
        }
        if let Some(machine) = bytes.get(MACHINE_OFFSET)
            && (bytes[CLASS_OFFSET] != CLASS_64_BIT
                || bytes[BYTE_ORDER_OFFSET] != LITTLE_ENDIAN
                || machine != arch::ELF_MACHINE.to_le_bytes())
        {
            return Err(Error::OtherArchitecture);
        }
        let file = ElfFile64::<LittleEndian>::parse(bytes)?;
        let mut sections = Vec::new();
        for section in file.sections() {
            let flags = section.elf_section_header().sh_flags(LittleEndian);
            if flags.contains(elf::SHF_ALLOC) && !section.data()?.is_empty() {
                sections.push(Section {
                    name: section.name().unwrap_or_default(),
                    address: section.address(),
                    bytes: section.data()?,
                    is_code: flags.contains(elf::SHF_EXECINSTR),
                    is_writable: flags.contains(elf::SHF_WRITE),
                });
            }
        }
        sections.sort_by_key(|section| section.address);
        Ok(Self { file, sections })
    }

    /// The build id in hexadecimal.
    pub fn build_id(&self) -> Option<String> {
        Some(hexadecimal(self.file.build_id().ok()??))
    }

    /// The address at which the kernel starts an executable.
    pub fn entry(&self) -> u64 {
        self.file.entry()
    }

    /// Whether the binary can be loaded at any address.
    pub fn is_position_independent(&self) -> bool {
        self.file.kind() == ObjectKind::Dynamic
    }

    /// Whether the file has been linked, unlike an object file or a core dump.
    pub fn is_linked(&self) -> bool {
        matches!(
            self.file.kind(),
            ObjectKind::Dynamic | ObjectKind::Executable
        )
    }

    /// The path of the dynamic loader that the binary asks for.
    pub fn loader(&self) -> Option<&'a [u8]> {
        let mut headers = self.file.elf_program_headers().iter();
        headers.find_map(|header| header.interpreter(LittleEndian, self.file.data()).ok()?)
    }

    /// Whether the binary is a program that runs without the dynamic loader.
    pub fn is_static(&self) -> bool {
        let is_program = !self.is_position_independent() || self.has_pie_flag();
        is_program && self.loader().is_none()
    }

    fn has_pie_flag(&self) -> bool {
        let Some(dynamic) = self.section(".dynamic") else {
            return false;
        };
        let (words, _) = dynamic.bytes.as_chunks();
        let (entries, _) = words.as_chunks();
        entries.iter().any(|&[tag, value]| {
            u64::from_le_bytes(tag) == DT_FLAGS_1 && u64::from_le_bytes(value) & DF_1_PIE != 0
        })
    }

    /// The contents of the section called `name`, which need not be a loaded one.
    pub fn contents(&self, name: &str) -> Option<&'a [u8]> {
        self.file.section_by_name(name)?.data().ok()
    }

    /// The address of each word that the loader fills with a symbol's address, and that symbol.
    pub fn imports(&self) -> impl Iterator<Item = (u64, &'a str)> {
        let relocations = self.file.dynamic_relocations().into_iter().flatten();
        relocations.filter_map(|(address, relocation)| {
            let RelocationTarget::Symbol(index) = relocation.target() else {
                return None;
            };
            let symbol = self.file.dynamic_symbol_table()?.symbol_by_index(index);
            Some((address, symbol.ok()?.name().ok()?))
        })
    }

    /// The address of the symbol `name`, if the binary exports it.
    pub fn export(&self, name: &str) -> Option<u64> {
        let mut symbols = self.file.dynamic_symbols();
        let symbol = symbols.find(|symbol| symbol.is_definition() && symbol.name() == Ok(name))?;
        Some(symbol.address())
    }

    /// The loaded sections, by address.
    pub fn sections(&self) -> &[Section<'a>] {
        &self.sections
    }

    /// The loaded section called `name`.
    pub fn section(&self, name: &str) -> Option<&Section<'a>> {
        self.sections.iter().find(|section| section.name == name)
    }

    /// The loaded section that holds `address`.
    pub fn section_at(&self, address: u64) -> Option<&Section<'a>> {
        let after = self
            .sections
            .partition_point(|section| section.address <= address);
        self.sections[..after]
            .last()
            .filter(|section| section.range().contains(&address))
    }

    /// The bytes from `address` to the end of its section, or none if no section holds it.
    pub fn bytes_from(&self, address: u64) -> &'a [u8] {
        match self.section_at(address) {
            Some(section) => &section.bytes[(address - section.address) as usize..],
            None => &[],
        }
    }

    /// The symbols in code, by address. Of several at one address, the best known comes first.
    pub fn code_symbols(&self) -> Vec<Symbol<'a>> {
        let mut symbols: Vec<_> = (0..self.symbol_count())
            .filter_map(|number| self.code_symbol(number))
            .collect();
        symbols.sort_by_key(|symbol| (symbol.address, symbol.rank));
        symbols
    }

    /// Lists the symbols in code by address. It leaves their names unread, which is much faster in
    /// a large library.
    pub(crate) fn code_symbol_refs(&self) -> Vec<SymbolRef> {
        let mut references = Vec::new();
        for number in 0..self.symbol_count() {
            if let Some((symbol, _)) = self.symbol_in_code(number) {
                let address = symbol.address();
                references.push(SymbolRef { address, number });
            }
        }
        references.sort_unstable();
        references
    }

    /// Reads the symbol with this number, if it lies in code.
    pub(crate) fn code_symbol(&self, number: usize) -> Option<Symbol<'a>> {
        let (symbol, section_end) = self.symbol_in_code(number)?;
        let name = symbol.name().unwrap_or_default();
        let kind = symbol.elf_symbol().st_type();
        let is_function = [elf::STT_FUNC, elf::STT_GNU_IFUNC].contains(&kind);
        Some(Symbol {
            name,
            address: symbol.address(),
            size: symbol.size(),
            is_function,
            section_end,
            rank: AliasRank {
                is_not_function: !is_function,
                has_no_size: symbol.size() == 0,
                is_local: symbol.is_local(),
                leading_underscores: name.bytes().take_while(|byte| *byte == b'_').count(),
            },
        })
    }

    /// The number of symbols in both tables. Those of `.dynsym` are numbered after `.symtab`'s.
    fn symbol_count(&self) -> usize {
        self.file.elf_symbol_table().len() + self.file.elf_dynamic_symbol_table().len()
    }

    /// Returns the symbol with this number and the end of its section, if that section is code.
    fn symbol_in_code(&self, number: usize) -> Option<(ElfSymbol64<'a, '_, LittleEndian>, u64)> {
        let symbol = match number.checked_sub(self.file.elf_symbol_table().len()) {
            None => self.file.symbol_by_index(SymbolIndex(number)),
            Some(index) => self
                .file
                .dynamic_symbol_table()?
                .symbol_by_index(SymbolIndex(index)),
        };
        let symbol = symbol.ok()?;
        // `self.sections` will not do: a file of debug information has only the sections' headers.
        let section = self.file.section_by_index(symbol.section_index()?).ok()?;
        let addresses = section.address()..section.address().saturating_add(section.size());
        let flags = section.elf_section_header().sh_flags(LittleEndian);
        let is_code = flags.contains(elf::SHF_EXECINSTR)
            && addresses.contains(&symbol.address())
            && ![elf::STT_TLS, elf::STT_SECTION].contains(&symbol.elf_symbol().st_type());
        is_code.then_some((symbol, addresses.end))
    }
}

/// Writes `bytes` as two lower-case hexadecimal digits each, as build ids are written.
pub(crate) fn hexadecimal(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use super::{Binary, Error};
    use crate::test_elf::{DATA, GLOBAL_LABEL, LOCAL_FUNCTION, TEXT, TestElf, WRITABLE, words};

    #[test]
    fn scripts_foreign_and_truncated_files_each_get_their_own_error() {
        let file = TestElf::new(&[0xc3]).build();
        let mut for_arm = file.clone();
        for_arm[18] = 183;
        assert!(matches!(Binary::parse(b"#!/bin/sh"), Err(Error::NotElf)));
        assert!(matches!(
            Binary::parse(&for_arm),
            Err(Error::OtherArchitecture)
        ));
        assert!(matches!(
            Binary::parse(&file[..200]),
            Err(Error::Unreadable(_))
        ));
    }

    #[test]
    fn aliases_are_ordered_by_how_well_users_know_them() {
        let file = TestElf::new(&[0x90; 4])
            .symbol("label", TEXT, 4, GLOBAL_LABEL)
            .function("sizeless", TEXT, 0)
            .symbol("local", TEXT, 4, LOCAL_FUNCTION)
            .function("__write", TEXT, 4)
            .function("write", TEXT, 4)
            .build();
        let symbols = Binary::parse(&file).unwrap().code_symbols();
        let names: Vec<_> = symbols.iter().map(|symbol| symbol.name).collect();
        assert_eq!(names, ["write", "__write", "local", "sizeless", "label"]);
    }

    #[test]
    fn bytes_end_with_their_section() {
        let file = TestElf::new(&[1, 2, 3]).build();
        let binary = Binary::parse(&file).unwrap();
        assert_eq!(binary.bytes_from(TEXT + 1), [2, 3]);
        assert_eq!(binary.bytes_from(TEXT + 3), []);
        assert_eq!(binary.bytes_from(TEXT - 1), []);
    }

    #[test]
    fn without_a_loader_a_pie_is_static_and_a_library_is_not() {
        let is_static = |flags| {
            let dynamic = words(&[0x6fff_fffb, flags, 0, 0]);
            let elf = TestElf::new(&[0xc3]).section(".dynamic", DATA, WRITABLE, &dynamic);
            Binary::parse(&elf.build()).unwrap().is_static()
        };
        assert!(is_static(0x0800_0001));
        assert!(!is_static(1));
    }
}
