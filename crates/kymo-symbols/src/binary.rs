//! The sections and symbols of one x86-64 ELF file.

use std::ops::Range;

use object::read::elf::{ElfFile64, ProgramHeader, SectionHeader};
use object::{Architecture, LittleEndian, Object, ObjectKind, ObjectSection, ObjectSymbol, elf};

/// Why a file cannot be used.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error("it is not a readable 64-bit ELF file ({0})")]
    Unreadable(#[from] object::Error),
    #[error("it is not built for x86-64")]
    OtherArchitecture,
}

/// A section that is loaded from the file.
#[allow(missing_docs)]
pub struct Section<'a> {
    pub name: &'a str,
    pub address: u64,
    pub bytes: &'a [u8],
    pub is_code: bool,
    pub is_writable: bool,
}

impl Section<'_> {
    /// The addresses that it occupies.
    pub fn range(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.bytes.len() as u64)
    }
}

/// A name for an address in code.
#[allow(missing_docs)]
pub struct Symbol<'a> {
    pub name: &'a str,
    pub address: u64,
    pub size: u64,
    /// False for a plain label or for data.
    pub is_function: bool,
}

/// A parsed executable or shared library.
pub struct Binary<'a> {
    file: ElfFile64<'a, LittleEndian>,
    sections: Vec<Section<'a>>,
}

impl<'a> Binary<'a> {
    /// Reads the headers of the file whose contents are `bytes`.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        let file = ElfFile64::<LittleEndian>::parse(bytes)?;
        if file.architecture() != Architecture::X86_64 {
            return Err(Error::OtherArchitecture);
        }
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
        Some(self.file.build_id().ok()??.iter().map(|byte| format!("{byte:02x}")).collect())
    }

    /// Where the kernel starts an executable.
    pub fn entry(&self) -> u64 {
        self.file.entry()
    }

    /// Whether it can be loaded at any address.
    pub fn is_position_independent(&self) -> bool {
        self.file.kind() == ObjectKind::Dynamic
    }

    /// Whether it runs without the dynamic loader.
    pub fn is_static(&self) -> bool {
        self.file.elf_program_headers().iter().all(|it| it.p_type(LittleEndian) != elf::PT_INTERP)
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
        let after = self.sections.partition_point(|section| section.address <= address);
        self.sections[..after].last().filter(|section| section.range().contains(&address))
    }

    /// The bytes from `address` to the end of its section.
    pub fn bytes_from(&self, address: u64) -> &'a [u8] {
        self.section_at(address).map_or(&[], |it| &it.bytes[(address - it.address) as usize..])
    }

    /// The symbols in code, by address. Of several at one address, the best known comes first.
    pub fn code_symbols(&self) -> Vec<Symbol<'a>> {
        // A file of debug information has the sections' headers, and not their bytes.
        let is_code = |index, address: u64| {
            self.file.section_by_index(index).is_ok_and(|section| {
                section.elf_section_header().sh_flags(LittleEndian).contains(elf::SHF_EXECINSTR)
                    && address.wrapping_sub(section.address()) < section.size()
            })
        };
        let mut symbols: Vec<_> = (self.file.symbols().chain(self.file.dynamic_symbols()))
            .filter(|it| it.section_index().is_some_and(|index| is_code(index, it.address())))
            .filter(|it| ![elf::STT_TLS, elf::STT_SECTION].contains(&it.elf_symbol().st_type()))
            .map(|it| {
                let symbol = Symbol {
                    name: it.name().unwrap_or_default(),
                    address: it.address(),
                    size: it.size(),
                    is_function: [elf::STT_FUNC, elf::STT_GNU_IFUNC]
                        .contains(&it.elf_symbol().st_type()),
                };
                let underscores = symbol.name.bytes().take_while(|byte| *byte == b'_').count();
                let rank = (!symbol.is_function, symbol.size == 0, it.is_local(), underscores);
                (rank, symbol)
            })
            .collect();
        symbols.sort_by_key(|(rank, symbol)| (symbol.address, *rank));
        symbols.into_iter().map(|(_, symbol)| symbol).collect()
    }
}
