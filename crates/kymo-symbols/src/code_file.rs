//! A binary that a profiled process has mapped, as the stack unwinder needs it.
//!
//! A process maps hundreds of libraries, and samples fall in few of them. So opening one reads only
//! its program headers, and each table is prepared when an address first needs it.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};

use memmap2::Mmap;
use object::read::elf::{ElfFile64, ElfSymbol64};
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, elf};

use crate::arch::{self, CallTarget, InferredFrame};
use crate::elf_contents::{Backing, ElfContents};
use crate::go::function::GoFunction;
use crate::go::locating::find_table;
use crate::go::table::GoTable;
use crate::unwind::lookup::FrameTable;
use crate::unwind::rule::UnwindRule;

/// The ELF headers and the build id lie in this many first bytes, so two builds differ in them.
const HEAD_BYTES: usize = 1024;
/// How many inferred frames are remembered for one file, which bounds their memory.
const MAX_INFERRED_FRAMES: usize = 20_000;
/// How many separate parts of one function are looked for. Compilers make two or three.
const MAX_PARTS: usize = 16;

/// A binary's code with its unwind tables. Damage to the file gives absent answers, never an error.
pub struct CodeFile {
    path: PathBuf,
    contents: ElfContents,
    /// The first bytes of the file, as they were when it was opened.
    head: Vec<u8>,
    /// Unwind tables without an index. Making one is slow, so it waits until the others have failed.
    unindexed_tables: OnceLock<Vec<FrameTable>>,
    /// The function table of a Go binary.
    go_table: OnceLock<Option<GoTable>>,
    /// The addresses of the function `main`.
    main: OnceLock<Range<u64>>,
    /// The frames that were inferred from code, by address. They cut later searches short.
    inferred_frames: Mutex<BTreeMap<u64, InferredFrame>>,
}

impl CodeFile {
    /// Maps `file`, which the profiled process knows as `path`.
    ///
    /// # Safety
    /// The caller survives a file that shrinks while it is mapped, which raises SIGBUS.
    pub unsafe fn map(path: &Path, file: File) -> std::io::Result<Self> {
        // SAFETY: the caller's promise. Every offset that is read from the bytes is checked.
        let mapping = unsafe { Mmap::map(&file)? };
        let contents = ElfContents::new(Backing::Mapped(file, mapping));
        Ok(Self::new(path, contents))
    }

    /// Takes an ELF binary that has no file, such as the vDSO.
    pub fn in_memory(name: &str, bytes: Vec<u8>) -> Self {
        Self::new(name.as_ref(), ElfContents::new(Backing::InMemory(bytes)))
    }

    /// Takes code that Kymo has generated. It starts at address zero, and has its `.eh_frame_hdr`
    /// at `unwind_index`.
    pub fn generated(bytes: Vec<u8>, unwind_index: u64) -> Self {
        Self::new("".as_ref(), ElfContents::headerless(bytes, unwind_index))
    }

    fn new(path: &Path, contents: ElfContents) -> Self {
        Self {
            path: path.into(),
            head: contents.bytes().iter().take(HEAD_BYTES).copied().collect(),
            contents,
            unindexed_tables: OnceLock::new(),
            go_table: OnceLock::new(),
            main: OnceLock::new(),
            inferred_frames: Mutex::default(),
        }
    }

    /// Whether the file is an ELF binary with anything to load.
    pub fn is_elf(&self) -> bool {
        self.contents.has_segments()
    }

    /// Whether the file holds something else than when it was opened, as after `cp` onto it.
    pub fn is_overwritten(&self) -> bool {
        !self.bytes().starts_with(&self.head)
    }

    /// The binary's path in the profiled process, or its name if it has no file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The open file, if the binary is mapped from one.
    pub fn file(&self) -> Option<&File> {
        self.contents.file()
    }

    /// Drops the pages that have been read. The kernel maps many for each read, and they would
    /// count as Kymo's memory.
    pub fn release_pages(&self) {
        self.contents.release_pages();
    }

    /// The whole file.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        self.contents.bytes()
    }

    /// The address of the byte at `offset` in the file.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        self.contents.address_of(offset)
    }

    /// The eight bytes at `address`, as they are before relocation.
    pub fn word_at(&self, address: u64) -> Option<u64> {
        self.contents.word_at(address)
    }

    /// Parses the section headers and symbol tables.
    pub(crate) fn parse(&self) -> Option<ElfFile64<'_, LittleEndian>> {
        self.contents.parse()
    }

    /// The addresses of the function around `address` and the unwind rule there, if a table has them.
    pub fn look_up(&self, address: u64) -> Option<(Range<u64>, UnwindRule)> {
        if let Some(index) = self.contents.unwind_index {
            let table = FrameTable::Indexed { index };
            if let Some(found) = table.look_up(&self.contents, address) {
                return Some(found);
            }
        }
        // Go's DWARF is made from this table, and does not say where stacks begin or switch.
        if let Some(function) = self.go_function_at(address) {
            let rule = function.unwind_rule(address)?;
            return Some((function.addresses, rule));
        }
        self.unindexed_tables
            .get_or_init(|| self.read_unindexed_tables())
            .iter()
            .find_map(|table| table.look_up(&self.contents, address))
    }

    /// The function that holds `address`, according to the table of a Go binary.
    pub(crate) fn go_function_at(&self, address: u64) -> Option<GoFunction<'_>> {
        let table = self.go_table.get_or_init(|| find_table(&self.contents));
        GoFunction::at(table.as_ref()?, &self.contents, address)
    }

    fn read_unindexed_tables(&self) -> Vec<FrameTable> {
        let mut tables = Vec::new();
        let Some(file) = self.parse() else {
            return tables;
        };
        if self.contents.unwind_index.is_none()
            && let Some(section) = file.section_by_name(".eh_frame")
            && let Ok(bytes) = section.data()
        {
            tables.push(FrameTable::from_eh_frame(section.address(), bytes));
        }
        if let Some(section) = file.section_by_name(".debug_frame")
            && let Ok(bytes) = section.uncompressed_data()
        {
            tables.push(FrameTable::from_debug_frame(bytes.into()));
        }
        tables
    }

    /// Infers the unwind rule for code that has no tables, from what it does before it returns.
    pub fn guess_rule(&self, address: u64) -> Option<UnwindRule> {
        let mut known = self.inferred_frames.lock().ok()?;
        let frame = arch::infer_frame(&self.contents, address, &known)?;
        let rule = UnwindRule::from_inferred(&frame);
        if known.len() < MAX_INFERRED_FRAMES {
            known.insert(address, frame);
        }
        Some(rule)
    }

    /// The target of the call that returns to `address`, if a call instruction ends there.
    pub fn call_before(&self, address: u64) -> Option<CallTarget> {
        arch::call_before(&self.contents, address)
    }

    /// The least distance from the stack pointer up to the frame pointer, at `pc` in the function
    /// that starts at `function`.
    pub fn prologue_bytes(&self, function: u64, pc: u64) -> u64 {
        arch::prologue_bytes(&self.contents, function, pc)
    }

    /// The addresses of a symbol that other binaries can use. In a static program, any symbol counts.
    pub fn exported(&self, name: &str) -> Option<Range<u64>> {
        let file = self.parse()?;
        let symbol = find_exported(&file, name).filter(|symbol| !symbol.is_undefined())?;
        Some(addresses_of(&symbol))
    }

    /// Returns `function`, and the parts that GCC or BOLT has moved out of it, such as `.cold`.
    ///
    /// Those parts have no symbols in a stripped binary. They are found by following jumps: a jump
    /// to code that has a frame already cannot be a tail call.
    pub fn parts_of(&self, function: Range<u64>) -> Vec<Range<u64>> {
        let mut parts = vec![function];
        let mut searched = 0;
        while let Some(Range { start, end }) = parts.get(searched).cloned() {
            let length = end.saturating_sub(start) as usize;
            let code = self.contents.bytes_from(start).get(..length);
            for target in arch::jump_targets(code.unwrap_or_default(), start) {
                if parts.len() < MAX_PARTS
                    && !parts.iter().any(|part| part.contains(&target))
                    && let Some((part, rule)) = self.look_up(target)
                    && rule.has_frame()
                {
                    parts.push(part);
                }
            }
            searched += 1;
        }
        parts
    }

    /// The functions and the data that the instructions in `code` name, among other numbers.
    pub fn addresses_named_in(&self, code: &Range<u64>) -> Vec<u64> {
        let length = code.end.saturating_sub(code.start) as usize;
        let bytes = self.contents.bytes_from(code.start).get(..length);
        arch::named_addresses(bytes.unwrap_or_default(), code.start)
    }

    /// Whether the file has these bytes at `address`.
    pub fn has_bytes_at(&self, address: u64, bytes: &[u8]) -> bool {
        self.contents.bytes_from(address).starts_with(bytes)
    }

    /// Whether `address` is in the function `main`.
    pub fn is_in_main(&self, address: u64) -> bool {
        let find_main = || Some(addresses_of(&self.parse()?.symbol_by_name("main")?));
        self.main
            .get_or_init(|| find_main().unwrap_or_default())
            .contains(&address)
    }
}

/// Finds a dynamic symbol through `.gnu.hash`. A file without one has both tables searched in full.
fn find_exported<'data, 'file>(
    file: &'file ElfFile64<'data, LittleEndian>,
    name: &str,
) -> Option<ElfSymbol64<'data, 'file, LittleEndian>> {
    let symbols = file.elf_dynamic_symbol_table();
    // The first symbol is always empty.
    if symbols.len() > 1 {
        let hash = elf::gnu_hash(name.as_bytes());
        let versions = Default::default();
        if let Ok(Some((table, _))) = file.elf_section_table().gnu_hash(LittleEndian, file.data())
            && let Some((index, _)) = table.find(
                LittleEndian,
                name.as_bytes(),
                hash,
                None,
                symbols,
                &versions,
            )
        {
            return file.dynamic_symbol_table()?.symbol_by_index(index).ok();
        }
        if file.section_by_name(".gnu.hash").is_some() {
            return None;
        }
    }
    let mut all = file.dynamic_symbols().chain(file.symbols());
    all.find(|symbol| symbol.name() == Ok(name))
}

fn addresses_of<'data>(symbol: &impl ObjectSymbol<'data>) -> Range<u64> {
    symbol.address()..symbol.address().saturating_add(symbol.size())
}

#[cfg(test)]
mod tests {
    use super::CodeFile;
    use crate::test_elf::{TEXT, TestElf};

    /// Call frame instructions for code that has 32 bytes of frame from its start on.
    const HAS_FRAME: [u8; 2] = [0x0e, 32];

    #[test]
    fn a_jump_into_a_frame_finds_a_cold_part_and_a_tail_call_does_not() {
        let code = [
            0x74, 0x02, // je cold
            0xeb, 0x01, // jmp other
            0xf4, // cold: hlt
            0xc3, // other: ret
        ];
        let elf = TestElf::new(&code)
            .unwind_entry(TEXT, 4, &[])
            .unwind_entry(TEXT + 4, 1, &HAS_FRAME)
            .unwind_entry(TEXT + 5, 1, &[]);
        let file = CodeFile::in_memory("test", elf.build());
        assert_eq!(
            file.parts_of(TEXT..TEXT + 4),
            [TEXT..TEXT + 4, TEXT + 4..TEXT + 5]
        );
    }

    #[test]
    fn an_address_between_table_entries_has_no_rule() {
        let elf = TestElf::new(&[0x90; 8])
            .unwind_entry(TEXT, 2, &[])
            .unwind_entry(TEXT + 4, 4, &[]);
        let file = CodeFile::in_memory("test", elf.build());
        assert!(file.look_up(TEXT + 2).is_none());
        assert_eq!(file.look_up(TEXT + 7).unwrap().0, TEXT + 4..TEXT + 8);
    }

    #[test]
    fn without_dynamic_symbols_any_symbol_is_exported() {
        let elf = TestElf::new(&[0x90; 8]).function("main", TEXT + 2, 4);
        let file = CodeFile::in_memory("test", elf.build());
        assert_eq!(file.exported("main"), Some(TEXT + 2..TEXT + 6));
        assert_eq!(file.exported("absent"), None);
        assert!(file.is_in_main(TEXT + 5) && !file.is_in_main(TEXT + 6));
    }

    #[test]
    fn a_file_that_is_not_elf_gives_absent_answers() {
        let file = CodeFile::in_memory("test", vec![0xc3; 100]);
        assert!(!file.is_elf());
        assert!(file.look_up(0).is_none() && file.guess_rule(0).is_none());
        assert_eq!(file.address_of(0), None);
    }
}
