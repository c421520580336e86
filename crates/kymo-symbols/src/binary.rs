//! The sections and symbols of one x86-64 ELF file.

use std::ops::Range;

use object::read::elf::{ElfFile64, ElfSymbol64, ProgramHeader, SectionHeader};
use object::{
    Architecture, LittleEndian, Object, ObjectKind, ObjectSection, ObjectSymbol, ObjectSymbolTable,
    SymbolIndex, elf,
};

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
        let mut symbols: Vec<_> =
            (0..self.symbol_count()).filter_map(|it| self.code_symbol(it)).collect();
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
        Some(Symbol { name, address, size, is_function, section_end, rank })
    }

    /// The dynamic symbols are numbered after the others.
    fn symbol_count(&self) -> usize {
        self.file.elf_symbol_table().len() + self.file.elf_dynamic_symbol_table().len()
    }

    /// With the end of its section.
    fn symbol_in_code(&self, number: usize) -> Option<(ElfSymbol64<'a, '_, LittleEndian>, u64)> {
        let symbol = match number.checked_sub(self.file.elf_symbol_table().len()) {
            None => self.file.symbol_by_index(SymbolIndex(number)),
            Some(index) => self.file.dynamic_symbol_table()?.symbol_by_index(SymbolIndex(index)),
        };
        let symbol = symbol.ok()?;
        // A file of debug information has the sections' headers, and not their bytes.
        let section = self.file.section_by_index(symbol.section_index()?).ok()?;
        let addresses = section.address()..section.address().saturating_add(section.size());
        let is_code =
            section.elf_section_header().sh_flags(LittleEndian).contains(elf::SHF_EXECINSTR)
                && addresses.contains(&symbol.address())
                && ![elf::STT_TLS, elf::STT_SECTION].contains(&symbol.elf_symbol().st_type());
        is_code.then_some((symbol, addresses.end))
    }
}
