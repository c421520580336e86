//! The dynamic symbols of a loaded module: what it imports, and what it defines.
//!
//! `dlsym` would not see a library that was opened locally, and its failures call the allocator.

use core::ffi::c_char;

use libc::Elf64_Sym;

use crate::core::text::bytes;
use crate::loader::modules::{self, ModuleInfo};

// Tags of the dynamic section.
const PLT_RELOCATIONS: [u64; 2] = [23, 2];
const OTHER_RELOCATIONS: [u64; 2] = [7, 8];
const RELATIVE_COUNT: u64 = 0x6fff_fff9;
const STRINGS: u64 = 5;
const SYMBOLS: u64 = 6;
const OLD_HASHES: u64 = 4;
const HASHES: u64 = 0x6fff_fef5;
const VERSIONS: u64 = 0x6fff_fff0;
const DEFINED_VERSIONS: u64 = 0x6fff_fffc;
const NEEDED_VERSIONS: u64 = 0x6fff_fffe;
/// `GLOB_DAT` and `JUMP_SLOT`
const SLOT_RELOCATIONS: [u32; 2] = [6, 7];
/// `R_X86_64_64`
const POINTER_RELOCATIONS: [u32; 1] = [1];
/// The symbol types of objects and functions. An indirect function's address is not its own.
const PLAIN_TYPES: [u8; 2] = [1, 2];
/// The type of a function whose address its resolver returns.
const INDIRECT_FUNCTION: u8 = 10;
const HIDDEN_VERSION: u16 = 0x8000;

/// Valid while the loader's lock is held.
pub struct Module<'a> {
    pub info: &'a ModuleInfo,
    entries: &'a [[u64; 2]],
    strings: usize,
    symbols: *const Elf64_Sym,
}

/// One place in a module that the loader fills with the address of another module's symbol.
pub struct Import<'a> {
    pub name: &'a [u8],
    slot: *mut usize,
    symbol: usize,
}

impl Import<'_> {
    /// The word that holds its address.
    pub fn slot(&self) -> *mut usize {
        self.slot
    }
}

/// # Safety
/// The `index`th `T` from `address` on is mapped and aligned.
unsafe fn read<T>(address: usize, index: usize) -> T {
    // SAFETY: the caller's promise.
    unsafe { (address as *const T).add(index).read() }
}

impl<'a> Module<'a> {
    pub fn new(info: &'a ModuleInfo) -> Option<Self> {
        let dynamic = modules::segments(info)
            .iter()
            .find(|segment| segment.p_type == libc::PT_DYNAMIC)?;
        // SAFETY: the loader has mapped that segment.
        let entries = unsafe {
            core::slice::from_raw_parts(
                info.dlpi_addr.wrapping_add(dynamic.p_vaddr) as *const [u64; 2],
                dynamic.p_memsz as usize / 16,
            )
        };
        let module = Self {
            info,
            entries,
            strings: 0,
            symbols: core::ptr::null(),
        };
        Some(Self {
            strings: module.address(STRINGS)?,
            symbols: module.address(SYMBOLS)? as *const _,
            ..module
        })
    }

    fn value(&self, wanted: u64) -> Option<usize> {
        self.entries
            .iter()
            .take_while(|[tag, _]| *tag != 0)
            .find(|[tag, _]| *tag == wanted)
            .map(|[_, value]| *value as usize)
    }

    /// Loaders relocate some of these entries, and not others.
    fn address(&self, tag: u64) -> Option<usize> {
        let (value, extent) = (self.value(tag)?, modules::extent(self.info));
        [value, value.wrapping_add(self.info.dlpi_addr as usize)]
            .into_iter()
            .find(|address| extent.contains(address))
    }

    /// # Safety
    /// The module has a symbol of this index.
    unsafe fn symbol(&self, index: usize) -> (Elf64_Sym, &'a [u8]) {
        // SAFETY: the caller's promise. A symbol's name lies in the table of strings.
        unsafe {
            let symbol = self.symbols.add(index).read();
            (
                symbol,
                bytes((self.strings + symbol.st_name as usize) as *const c_char),
            )
        }
    }

    /// The entries of its global offset table that stand for other modules' symbols.
    pub fn imports(&self) -> impl Iterator<Item = Import<'a>> {
        self.imports_by(&SLOT_RELOCATIONS)
    }

    /// The pointers in its writable data that start as other modules' symbols, as in a table of
    /// functions.
    pub fn imported_pointers(&self) -> impl Iterator<Item = Import<'a>> {
        self.imports_by(&POINTER_RELOCATIONS).filter(|import| {
            let is_writable = |(range, flags): (core::ops::Range<usize>, u32)| {
                flags & libc::PF_W != 0 && range.contains(&(import.slot as usize))
            };
            import.slot.is_aligned() && modules::loaded(self.info).any(is_writable)
        })
    }

    fn imports_by(&self, kinds: &'static [u32]) -> impl Iterator<Item = Import<'a>> {
        let table = |[start, size]: [u64; 2]| {
            // SAFETY: the loader has just gone through these relocations.
            self.address(start)
                .zip(self.value(size))
                .map_or(&[][..], |(start, size)| unsafe {
                    core::slice::from_raw_parts(start as *const [u64; 3], size / 24)
                })
        };
        let others = table(OTHER_RELOCATIONS)
            .iter()
            .skip(self.value(RELATIVE_COUNT).unwrap_or(0));
        table(PLT_RELOCATIONS)
            .iter()
            .chain(others)
            .filter(|[_, kind, _]| kinds.contains(&(*kind as u32)))
            .filter_map(|&[offset, kind, _]| {
                let (index, slot) = (
                    (kind >> 32) as usize,
                    self.info.dlpi_addr.wrapping_add(offset) as *mut usize,
                );
                // SAFETY: a relocation names one of the module's symbols.
                let (symbol, name) = unsafe { self.symbol(index) };
                (symbol.st_shndx == 0).then_some(Import {
                    name,
                    slot,
                    symbol: index,
                })
            })
    }

    /// The hash of the version that an import asks for.
    pub fn version_of(&self, import: &Import) -> Option<u32> {
        // SAFETY: these are the lists of `Elf64_Verneed` and `Elf64_Vernaux` that the loader has
        // checked.
        unsafe {
            let wanted = read::<u16>(self.address(VERSIONS)?, import.symbol) & !HIDDEN_VERSION;
            let mut versions = chain(self.address(NEEDED_VERSIONS), 3)
                .flat_map(|file| chain(Some(file + read::<u32>(file, 2) as usize), 3));
            versions
                .find(|version| read::<u16>(*version, 3) == wanted)
                .map(|version| read(version, 0))
        }
    }

    /// Whether a symbol that is defined here suits a request for that version, or for the default.
    fn has_version(&self, symbol: usize, wanted: Option<u32>) -> bool {
        // SAFETY: the same, for the list of `Elf64_Verdef`.
        unsafe {
            let own = self
                .address(VERSIONS)
                .map_or(1, |versions| read::<u16>(versions, symbol));
            let mut versions = chain(self.address(DEFINED_VERSIONS), 4)
                .filter(|version| read::<u16>(*version, 2) == own & !HIDDEN_VERSION);
            match wanted
                .filter(|_| own & !HIDDEN_VERSION > 1)
                .and_then(|wanted| Some((wanted, versions.next()?)))
            {
                Some((wanted, version)) => read::<u32>(version, 2) == wanted,
                None => own & HIDDEN_VERSION == 0,
            }
        }
    }

    /// The address of a function or an object that it defines.
    pub fn defines(&self, name: &[u8], version: Option<u32>) -> Option<usize> {
        self.look_up(name, version, &PLAIN_TYPES)
    }

    /// The address to call for a function that it defines, which may be an indirect one.
    pub fn resolve_function(&self, name: &[u8]) -> Option<usize> {
        let Some(resolver) = self.look_up(name, None, &[INDIRECT_FUNCTION]) else {
            return self.defines(name, None);
        };
        // SAFETY: on x86-64 a resolver takes no arguments, and returns the function's address.
        Some(unsafe { core::mem::transmute::<usize, extern "C" fn() -> usize>(resolver)() })
    }

    /// The names of its symbols, with all that it defines among them.
    pub fn defined_names(&self) -> impl Iterator<Item = &'a [u8]> {
        // SAFETY: this follows the hash tables as the loader does. The newer one does not count its
        // symbols, but they end with the chain that starts last.
        let count = unsafe {
            match (self.address(OLD_HASHES), self.address(HASHES)) {
                (Some(table), _) => read::<u32>(table, 1) as usize,
                (None, Some(table)) => {
                    let [buckets, first, filter_words] =
                        read::<[u32; 3]>(table, 0).map(|word| word as usize);
                    let starts = table + 16 + 8 * filter_words;
                    let last_start = (0..buckets).map(|bucket| read::<u32>(starts, bucket)).max();
                    let last_start = last_start
                        .map(|start| start as usize)
                        .filter(|start| *start >= first.max(1));
                    let is_end =
                        |index: &usize| read::<u32>(starts, buckets + index - first) & 1 == 1;
                    last_start
                        .and_then(|start| (start..usize::MAX).find(is_end))
                        .map_or(0, |last| last + 1)
                }
                (None, None) => 0,
            }
        };
        // SAFETY: the module has that many symbols.
        (0..count).map(|index| unsafe { self.symbol(index).1 })
    }

    /// Where the symbol table holds the address of a function that it defines, less its own base.
    pub fn symbol_value(&self, name: &[u8]) -> Option<*const u64> {
        let symbol = self
            .symbols
            .wrapping_add(self.index_of(name, None, &PLAIN_TYPES)?);
        Some(
            symbol
                .wrapping_byte_add(core::mem::offset_of!(Elf64_Sym, st_value))
                .cast(),
        )
    }

    fn look_up(&self, name: &[u8], version: Option<u32>, types: &[u8]) -> Option<usize> {
        // SAFETY: the index is that of one of the module's symbols.
        let symbol = unsafe {
            self.symbols
                .add(self.index_of(name, version, types)?)
                .read()
        };
        Some(self.info.dlpi_addr.wrapping_add(symbol.st_value) as usize)
    }

    /// Finds a symbol without calling libc, so that `own_libc` can use it to find libc's functions.
    fn index_of(&self, name: &[u8], version: Option<u32>, types: &[u8]) -> Option<usize> {
        let check = |index: usize| {
            // SAFETY: the indices come from the module's own hash tables.
            let symbol = unsafe { self.symbols.add(index).read() };
            let own_name = self.strings + symbol.st_name as usize;
            // SAFETY: a name ends with a zero byte, and the comparison stops there at the latest.
            let own_byte = |offset: usize| unsafe { read::<u8>(own_name, offset) };
            let mut wanted = name.iter().enumerate();
            let fits = wanted.all(|(offset, byte)| *byte != 0 && own_byte(offset) == *byte)
                && own_byte(name.len()) == 0
                && symbol.st_shndx != 0
                && types.contains(&(symbol.st_info & 15))
                && self.has_version(index, version);
            fits.then_some(index)
        };
        // SAFETY: this follows those tables as the loader does.
        unsafe {
            let Some(table) = self.address(HASHES) else {
                return (0..read::<u32>(self.address(OLD_HASHES)?, 1) as usize).find_map(check);
            };
            let [buckets, first, filter_words] =
                read::<[u32; 3]>(table, 0).map(|word| word as usize);
            let hash = name.iter().fold(5381u32, |hash, byte| {
                hash.wrapping_mul(33).wrapping_add((*byte).into())
            });
            let starts = table + 16 + 8 * filter_words;
            let start = Some(read::<u32>(starts, (hash as usize).checked_rem(buckets)?) as usize)
                .filter(|start| *start >= first.max(1));
            core::iter::successors(start, |index| {
                (read::<u32>(starts, buckets + index - first) & 1 == 0).then_some(index + 1)
            })
            .find_map(check)
        }
    }
}

/// # Safety
/// Each record has the distance to the next, or zero, as its word of that index.
unsafe fn chain(first: Option<usize>, word: usize) -> impl Iterator<Item = usize> {
    core::iter::successors(first, move |record| {
        // SAFETY: the caller's promise.
        let distance = unsafe { read::<u32>(*record, word) };
        (distance != 0).then_some(record + distance as usize)
    })
}

/// Shows `visit` each module with its place in the order of loading, until it gives something.
pub fn search<T>(mut visit: impl FnMut(usize, &Module) -> Option<T>) -> Option<T> {
    let (mut index, mut found) = (0, None);
    modules::for_each(|info| {
        found = Module::new(info).and_then(|module| visit(index, &module));
        index += 1;
        found.is_none()
    });
    found
}

/// Shows `visit` each loaded module, with its place in the order of loading.
pub fn for_each(mut visit: impl FnMut(usize, &Module)) {
    search(|index, module| {
        visit(index, module);
        None::<()>
    });
}

/// The first definition of a name.
pub fn find(name: &[u8]) -> Option<usize> {
    search(|_, module| module.defines(name, None))
}

/// A function of any loaded module.
///
/// # Safety
/// `F` is its pointer type.
pub unsafe fn find_function<F>(symbol: &str) -> Option<F> {
    // SAFETY: the caller's promise.
    find(symbol.as_bytes()).map(|address| unsafe { core::mem::transmute_copy(&address) })
}
