//! The sections and symbols of one x86-64 ELF file.

use std::ops::Range;

use object::read::elf::{ElfFile64, ElfSymbol64, ProgramHeader, SectionHeader};
use object::{
    LittleEndian, Object, ObjectKind, ObjectSection, ObjectSymbol, ObjectSymbolTable,
    RelocationTarget, SymbolIndex, elf,
};

/// Why a file cannot be used.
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
    pub(crate) section_end: u64,
    /// Of several at one address, the best known has the least.
    pub(crate) rank: (bool, bool, bool, usize),
}

/// A parsed executable or shared library.
pub struct Binary<'a> {
    file: ElfFile64<'a, LittleEndian>,
    sections: Vec<Section<'a>>,
}

impl<'a> Binary<'a> {
    /// Reads the headers of the file whose contents are `bytes`.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        if !bytes.starts_with(b"\x7fELF") {
            return Err(Error::NotElf);
        }
        // Its class, byte order and machine: 64-bit, little-endian, x86-64.
        if bytes
            .get(..20)
            .is_some_and(|it| [it[4], it[5], it[18], it[19]] != [2, 1, 62, 0])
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
        Some(
            self.file
                .build_id()
                .ok()??
                .iter()
                .map(|byte| format!("{byte:02x}"))
                .collect(),
        )
    }

    /// Where the kernel starts an executable.
    pub fn entry(&self) -> u64 {
        self.file.entry()
    }

    /// Whether it can be loaded at any address.
    pub fn is_position_independent(&self) -> bool {
        self.file.kind() == ObjectKind::Dynamic
    }

    /// Whether it has been linked, unlike an object file or a core dump.
    pub fn is_linked(&self) -> bool {
        matches!(
            self.file.kind(),
            ObjectKind::Dynamic | ObjectKind::Executable
        )
    }

    /// The path of the dynamic loader that it asks for.
    pub fn loader(&self) -> Option<&'a [u8]> {
        let mut headers = self.file.elf_program_headers().iter();
        headers.find_map(|it| it.interpreter(LittleEndian, self.file.data()).ok()?)
    }

    /// Whether it is a program that runs without the dynamic loader.
    pub fn is_static(&self) -> bool {
        const FLAGS_1: u64 = 0x6fff_fffb;
        const PIE: u64 = 1 << 27;
        let dynamic = self.section(".dynamic").map_or(&[][..], |it| it.bytes);
        let mut entries = dynamic
            .as_chunks()
            .0
            .as_chunks()
            .0
            .iter()
            .map(|it| it.map(u64::from_le_bytes));
        let is_program = !self.is_position_independent()
            || entries.any(|[tag, value]| tag == FLAGS_1 && value & PIE != 0);
        is_program && self.loader().is_none()
    }

    /// The contents of a section, which need not be loaded.
    pub fn contents(&self, name: &str) -> Option<&'a [u8]> {
        self.file.section_by_name(name)?.data().ok()
    }

    /// The words that the loader fills with the address of a symbol, and its name.
    pub fn imports(&self) -> impl Iterator<Item = (u64, &'a str)> {
        self.file
            .dynamic_relocations()
            .into_iter()
            .flatten()
            .filter_map(|(address, it)| {
                let RelocationTarget::Symbol(index) = it.target() else {
                    return None;
                };
                Some((
                    address,
                    self.file
                        .dynamic_symbol_table()?
                        .symbol_by_index(index)
                        .ok()?
                        .name()
                        .ok()?,
                ))
            })
    }

    /// The address of a symbol that it exports.
    pub fn export(&self, name: &str) -> Option<u64> {
        let mut all = self.file.dynamic_symbols();
        all.find(|it| it.is_definition() && it.name() == Ok(name))
            .map(|it| it.address())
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

    /// The bytes from `address` to the end of its section.
    pub fn bytes_from(&self, address: u64) -> &'a [u8] {
        self.section_at(address)
            .map_or(&[], |it| &it.bytes[(address - it.address) as usize..])
    }

    /// The symbols in code, by address. Of several at one address, the best known comes first.
    pub fn code_symbols(&self) -> Vec<Symbol<'a>> {
        let mut symbols: Vec<_> = (0..self.symbol_count())
            .filter_map(|it| self.code_symbol(it))
            .collect();
        symbols.sort_by_key(|symbol| (symbol.address, symbol.rank));
        symbols
    }

    /// The same by address and number only, which leaves their names unread.
    pub(crate) fn code_symbol_places(&self) -> Vec<(u64, usize)> {
        let place = |number| Some((self.symbol_in_code(number)?.0.address(), number));
        let mut places: Vec<_> = (0..self.symbol_count()).filter_map(place).collect();
        places.sort_unstable();
        places
    }

    pub(crate) fn code_symbol(&self, number: usize) -> Option<Symbol<'a>> {
        let (it, section_end) = self.symbol_in_code(number)?;
        let (name, address, size) = (it.name().unwrap_or_default(), it.address(), it.size());
        let is_function = [elf::STT_FUNC, elf::STT_GNU_IFUNC].contains(&it.elf_symbol().st_type());
        let underscores = name.bytes().take_while(|byte| *byte == b'_').count();
        let rank = (!is_function, size == 0, it.is_local(), underscores);
        Some(Symbol {
            name,
            address,
            size,
            is_function,
            section_end,
            rank,
        })
    }

    /// The dynamic symbols are numbered after the others.
    fn symbol_count(&self) -> usize {
        self.file.elf_symbol_table().len() + self.file.elf_dynamic_symbol_table().len()
    }

    /// With the end of its section.
    fn symbol_in_code(&self, number: usize) -> Option<(ElfSymbol64<'a, '_, LittleEndian>, u64)> {
        let symbol = match number.checked_sub(self.file.elf_symbol_table().len()) {
            None => self.file.symbol_by_index(SymbolIndex(number)),
            Some(index) => self
                .file
                .dynamic_symbol_table()?
                .symbol_by_index(SymbolIndex(index)),
        };
        let symbol = symbol.ok()?;
        // A file of debug information has the sections' headers, and not their bytes.
        let section = self.file.section_by_index(symbol.section_index()?).ok()?;
        let addresses = section.address()..section.address().saturating_add(section.size());
        let is_code = section
            .elf_section_header()
            .sh_flags(LittleEndian)
            .contains(elf::SHF_EXECINSTR)
            && addresses.contains(&symbol.address())
            && ![elf::STT_TLS, elf::STT_SECTION].contains(&symbol.elf_symbol().st_type());
        is_code.then_some((symbol, addresses.end))
    }
}
