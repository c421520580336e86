//! A binary that a sampled process has mapped. Opening it reads its headers only.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};

use memmap2::Mmap;
use object::read::elf::{ElfFile64, FileHeader, ProgramHeader};
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, elf};

use crate::arch::{self, Call};
use crate::go;
use crate::unwind::{Rule, Tables};

/// The headers and the build id lie in this many first bytes.
const HEAD_BYTES: usize = 1024;
const MAX_GUESSES: usize = 20_000;

enum Contents {
    Mapped(File, Mmap),
    Copied(Vec<u8>),
}

/// Code with its unwind tables. Damage to the file gives absent answers, never an error.
pub struct CodeFile {
    path: PathBuf,
    contents: Contents,
    /// How the file began when it was opened.
    head: Vec<u8>,
    /// The address of each loaded segment, and its place in the file.
    segments: Vec<(u64, Range<u64>)>,
    indexed: Option<Tables>,
    /// Slow to prepare, so they wait until the index has failed.
    other_tables: OnceLock<Vec<Tables>>,
    /// Present in a Go binary. It is looked for on first use.
    go_table: OnceLock<Option<go::Table>>,
    main: OnceLock<Range<u64>>,
    /// They cut later searches short.
    guessed: Mutex<BTreeMap<u64, Rule>>,
    /// Whether it has been read since its pages were last let go.
    is_touched: AtomicBool,
}

impl CodeFile {
    /// Maps `file`, which the process knows as `path`.
    ///
    /// # Safety
    /// The caller survives a file that shrinks while it is mapped, which raises SIGBUS.
    pub unsafe fn map(path: &Path, file: File) -> std::io::Result<Self> {
        // SAFETY: the caller's promise. Every offset that is read from the bytes is checked.
        let bytes = unsafe { Mmap::map(&file)? };
        Ok(Self::from_elf(path, Contents::Mapped(file, bytes)))
    }

    /// An ELF image that has no file, such as the vDSO.
    pub fn image(name: &str, bytes: Vec<u8>) -> Self {
        Self::from_elf(name.as_ref(), Contents::Copied(bytes))
    }

    /// Bytes that start at address zero, and have `.eh_frame_hdr` at `index`.
    pub fn generated(bytes: Vec<u8>, index: u64) -> Self {
        let segments = vec![(0, 0..bytes.len() as u64)];
        Self {
            segments,
            indexed: Some(Tables::Indexed(index)),
            ..Self::image("", bytes)
        }
    }

    fn from_elf(path: &Path, contents: Contents) -> Self {
        let (head, segments, indexed, other_tables, main, guessed, is_touched) = Default::default();
        let mut code = Self {
            path: path.into(),
            contents,
            head,
            segments,
            indexed,
            other_tables,
            go_table: OnceLock::new(),
            main,
            guessed,
            is_touched,
        };
        code.head = code.bytes().iter().take(HEAD_BYTES).copied().collect();
        let header = elf::FileHeader64::<LittleEndian>::parse(code.bytes());
        let headers = header.and_then(|it| it.program_headers(LittleEndian, code.bytes()));
        let of_type = |wanted| {
            headers
                .unwrap_or_default()
                .iter()
                .filter(move |it| it.p_type(LittleEndian) == wanted)
        };
        let segments = of_type(elf::PT_LOAD).map(|it| {
            let (start, bytes) = it.file_range(LittleEndian);
            (it.p_vaddr(LittleEndian), start..start.saturating_add(bytes))
        });
        let index = of_type(elf::PT_GNU_EH_FRAME)
            .next()
            .map(|it| it.p_vaddr(LittleEndian));
        (code.segments, code.indexed) = (segments.collect(), index.map(Tables::Indexed));
        code
    }

    /// Whether it has anything to load.
    pub fn is_elf(&self) -> bool {
        !self.segments.is_empty()
    }

    /// Whether the file now holds something else, as after `cp` onto it.
    pub fn is_overwritten(&self) -> bool {
        !self.bytes().starts_with(&self.head)
    }

    /// Its path in the process, or its name.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The file that it maps, if it maps one.
    pub fn file(&self) -> Option<&File> {
        let Contents::Mapped(file, _) = &self.contents else {
            return None;
        };
        Some(file)
    }

    /// Unmaps the pages that were read. Each read maps many, which would count as our memory.
    pub fn release_pages(&self) {
        if let (Contents::Mapped(_, bytes), true) =
            (&self.contents, self.is_touched.swap(false, Relaxed))
        {
            // SAFETY: nothing writes to the mapping, so its pages come back as they were.
            let _ = unsafe { bytes.unchecked_advise(memmap2::UncheckedAdvice::DontNeed) };
        }
    }

    /// The whole file.
    pub fn bytes(&self) -> &[u8] {
        self.is_touched.store(true, Relaxed);
        match &self.contents {
            Contents::Mapped(_, bytes) => bytes,
            Contents::Copied(bytes) => bytes,
        }
    }

    /// The address of the byte at `offset` in the file.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        let (address, place) = self.segments.iter().find(|(_, it)| it.contains(&offset))?;
        Some(address.wrapping_add(offset - place.start))
    }

    /// The bytes from `address` to the end of its segment.
    pub(crate) fn loaded(&self, address: u64) -> &[u8] {
        let found = self.segments.iter().find_map(|(start, place)| {
            let offset = place.start.checked_add(address.checked_sub(*start)?)?;
            self.bytes()
                .get(offset as usize..place.end as usize)
                .filter(|it| !it.is_empty())
        });
        found.unwrap_or_default()
    }

    fn sections(&self) -> Option<ElfFile64<'_, LittleEndian>> {
        ElfFile64::parse(self.bytes()).ok()
    }

    /// The function around `address` and the rule there, if the tables know them.
    pub fn look_up(&self, address: u64) -> Option<(Range<u64>, Rule)> {
        let look_up = |tables: &Tables| tables.look_up(|it| self.loaded(it), address);
        if let Some(found) = self.indexed.as_ref().and_then(look_up) {
            return Some(found);
        }
        // Go's DWARF is made from this table, and does not say where stacks begin or switch.
        if let Some(function) = self.go_function_at(address) {
            return function
                .rule(address)
                .map(|rule| (function.addresses, rule));
        }
        self.other_tables
            .get_or_init(|| self.read_other_tables())
            .iter()
            .find_map(look_up)
    }

    /// The function of Go's own table that holds `address`.
    pub(crate) fn go_function_at(&self, address: u64) -> Option<go::Function<'_>> {
        self.go_table
            .get_or_init(|| go::Table::find(self))
            .as_ref()?
            .function_at(self, address)
    }

    fn read_other_tables(&self) -> Vec<Tables> {
        let Some(file) = self.sections() else {
            return Vec::new();
        };
        let bare = file
            .section_by_name(".eh_frame")
            .filter(|_| self.indexed.is_none());
        let bare = bare.and_then(|it| Some(Tables::bare(it.address(), it.data().ok()?)));
        let debug = file
            .section_by_name(".debug_frame")
            .and_then(|it| it.uncompressed_data().ok());
        bare.into_iter()
            .chain(debug.map(|bytes| Tables::debug(bytes.into())))
            .collect()
    }

    /// A rule for code that has no tables, from what it does before it returns.
    pub fn guess_rule(&self, address: u64) -> Option<Rule> {
        let mut guessed = self.guessed.lock().ok()?;
        let rule = arch::rule_from_code(&|it| self.loaded(it), address, &guessed)?;
        if guessed.len() < MAX_GUESSES {
            guessed.insert(address, rule.clone());
        }
        Some(rule)
    }

    /// The call that returns to `address`, if there is one.
    pub fn call_before(&self, address: u64) -> Option<Call> {
        arch::call_before(&|it| self.loaded(it), address)
    }

    /// The least distance from the stack pointer up to the frame pointer, at `pc` in `function`.
    pub fn prologue_bytes(&self, function: u64, pc: u64) -> u64 {
        arch::prologue_bytes(&|it| self.loaded(it), function, pc)
    }

    /// The addresses of a symbol that other binaries can use. In a static program, any symbol's.
    pub fn exported(&self, name: &str) -> Option<Range<u64>> {
        let file = self.sections()?;
        let (symbols, sections) = (file.elf_dynamic_symbol_table(), file.elf_section_table());
        let index = match sections.gnu_hash(LittleEndian, self.bytes()).ok().flatten() {
            Some((table, _)) if symbols.len() > 1 => {
                let (hash, versions) = (elf::gnu_hash(name.as_bytes()), Default::default());
                table
                    .find(
                        LittleEndian,
                        name.as_bytes(),
                        hash,
                        None,
                        symbols,
                        &versions,
                    )
                    .map(|it| it.0)
            }
            _ => None,
        };
        let symbol = match index {
            Some(index) => file.dynamic_symbol_table()?.symbol_by_index(index).ok(),
            None if symbols.len() > 1 && file.section_by_name(".gnu.hash").is_some() => None,
            None => file
                .dynamic_symbols()
                .chain(file.symbols())
                .find(|it| it.name() == Ok(name)),
        };
        symbol
            .filter(|it| !it.is_undefined())
            .map(|it| it.address()..it.address().saturating_add(it.size()))
    }

    /// The eight bytes at `address`, as they are before relocation.
    pub fn word_at(&self, address: u64) -> Option<u64> {
        self.loaded(address)
            .first_chunk()
            .copied()
            .map(u64::from_le_bytes)
    }

    /// A function, and the parts that GCC or BOLT has moved out of it, such as `.cold` and `.warm`.
    /// Those have no symbols once stripped. But a jump to code that has a frame already cannot be a call.
    pub fn parts_of(&self, function: Range<u64>) -> Vec<Range<u64>> {
        const MAX_PARTS: usize = 16;
        let (mut parts, mut searched) = (vec![function], 0);
        while let Some(Range { start, end }) = parts.get(searched).cloned() {
            let code = self
                .loaded(start)
                .get(..end.saturating_sub(start) as usize)
                .unwrap_or_default();
            for target in arch::jump_targets(code, start) {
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

    /// Whether `address` is in the function `main`.
    pub fn is_in_main(&self, address: u64) -> bool {
        let find = || {
            let file = self.sections()?;
            let main = file.symbol_by_name("main")?;
            Some(main.address()..main.address().saturating_add(main.size()))
        };
        self.main
            .get_or_init(|| find().unwrap_or_default())
            .contains(&address)
    }
}
