//! Loads the DWARF of one binary, and follows references in it.
//!
//! DWARF is divided into *units*, one for each source file, which hold *entries* for functions and
//! types. It may be spread over several files: `dwz` moves what binaries share into a *supplement*,
//! and `-gsplit-dwarf` leaves only a *skeleton* of each unit in the binary, with the rest in a
//! `.dwo` file or a `.dwp` package.
//!
//! addr2line's own loader hides the entries behind the frames that it finds. Those entries say where
//! a function is defined, so the sections are loaded here instead.

use std::borrow::Cow;
use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use addr2line::{Context, FrameIter, LookupContinuation, LookupResult, SplitDwarfLoad};
use gimli::{DebugInfoOffset, Dwarf, DwarfPackage, LittleEndian, UnitHeader, UnitOffset};
use object::{Object, ObjectSection};

use super::debug_files;
use crate::code_file::CodeFile;

/// A part of a section. Despite its lifetime, it must not outlive the [`DebugInfo`] that it is from.
pub type Reader = gimli::EndianSlice<'static, LittleEndian>;
/// A parsed unit, with the DWARF that it is in.
pub type Unit<'a> = gimli::UnitRef<'a, Reader>;
/// Why debug information could not be read. It is only ever shown as text.
pub type Error = Box<dyn std::error::Error>;

/// All DWARF of one binary.
pub struct DebugInfo {
    /// addr2line's index from addresses to frames.
    context: Context<Reader>,
    dwarf: Arc<Dwarf<Reader>>,
    /// The `.dwp` file beside the binary.
    package: Option<DwarfPackage<Reader>>,
    own_units: UnitList,
    supplement_units: UnitList,
    /// By the id of each split unit, the index of its skeleton among `own_units`.
    skeletons: OnceCell<HashMap<gimli::DwoId, usize>>,
    /// The bytes that the other fields point into. This field is last, so that it is dropped last.
    storage: SectionStorage,
}

impl DebugInfo {
    /// Loads the DWARF in `file`, and in the supplement at the given path.
    ///
    /// # Safety
    /// As for [`CodeFile::map`].
    pub unsafe fn load(file: Arc<CodeFile>, supplement: Option<PathBuf>) -> Result<Self, Error> {
        let storage = SectionStorage::default();
        let mut dwarf = Dwarf::load(|id| storage.section(&file, Some(id.name())))?;
        if let Some(path) = supplement {
            // SAFETY: the caller's promise.
            let supplement = Arc::new(unsafe { debug_files::map(&path)? });
            dwarf.load_sup(|id| storage.section(&supplement, Some(id.name())))?;
        }
        dwarf.populate_abbreviations_cache(gimli::AbbreviationsCacheStrategy::Duplicates);
        let dwarf = Arc::new(dwarf);

        // SAFETY: the caller's promise.
        let package = unsafe { debug_files::map(&file.path().with_added_extension("dwp")) };
        let package = package.ok().map(Arc::new).and_then(|package| {
            let empty = Reader::new(&[], LittleEndian);
            DwarfPackage::load(|id| storage.section(&package, id.dwo_name()), empty).ok()
        });
        Ok(Self {
            context: Context::from_arc_dwarf(dwarf.clone())?,
            dwarf,
            package,
            own_units: UnitList::default(),
            supplement_units: UnitList::default(),
            skeletons: OnceCell::new(),
            storage,
        })
    }

    /// The functions at `address`, innermost first.
    pub fn frames(&self, address: u64) -> gimli::Result<FrameIter<'_, Reader>> {
        self.complete(self.context.find_frames(address))
    }

    /// The unit that holds the entries of the frames at `address`.
    pub fn unit_at(&self, address: u64) -> Option<Unit<'_>> {
        self.complete(self.context.find_dwarf_and_unit(address))
    }

    /// The rows of the line table for `code`, each with its address and length.
    pub fn rows(
        &self,
        code: std::ops::Range<u64>,
    ) -> impl Iterator<Item = (u64, u64, addr2line::Location<'_>)> {
        self.context
            .find_location_range(code.start, code.end)
            .into_iter()
            .flatten()
    }

    /// The entry that a reference in `from` points to, which may be in another unit or file.
    pub fn follow<'a>(
        &'a self,
        from: Unit<'a>,
        reference: gimli::AttributeValue<Reader>,
    ) -> Option<(Unit<'a>, UnitOffset)> {
        let is_from = |dwarf: &Dwarf<Reader>| std::ptr::eq(dwarf, from.dwarf);
        let (offset, is_in_supplement) = match reference {
            gimli::AttributeValue::UnitRef(offset) => return Some((from, offset)),
            gimli::AttributeValue::DebugInfoRefSup(offset) => (offset, true),
            gimli::AttributeValue::DebugInfoRef(offset) => {
                (offset, self.dwarf.sup().is_some_and(is_from))
            }
            _ => return None,
        };
        if is_in_supplement {
            self.supplement_units.find(self.dwarf.sup()?, offset)
        } else if is_from(&self.dwarf) {
            self.own_units.find(&self.dwarf, offset)
        } else {
            // A split unit can refer only to itself.
            Some((from, offset.to_unit_offset(&from.header)?))
        }
    }

    /// The unit whose table of files applies to `unit`. For a split unit, that is its skeleton.
    pub fn line_table_unit<'a>(&'a self, unit: Unit<'a>) -> Option<Unit<'a>> {
        if unit.dwarf.file_type == gimli::DwarfFileType::Main {
            return Some(unit);
        }
        let units = self.own_units.all(&self.dwarf);
        let skeletons = self.skeletons.get_or_init(|| {
            let ids = units.iter().map(|unit| unit.get(&self.dwarf)?.dwo_id);
            ids.enumerate()
                .filter_map(|(index, id)| Some((id?, index)))
                .collect()
        });
        units[*skeletons.get(&unit.dwo_id?)?].get(&self.dwarf)
    }

    /// Runs a lookup of addr2line's to its end, giving it each split unit that it asks for.
    fn complete<L: LookupContinuation<Buf = Reader>>(
        &self,
        mut lookup: LookupResult<L>,
    ) -> L::Output {
        loop {
            match lookup {
                LookupResult::Output(output) => return output,
                LookupResult::Load { load, continuation } => {
                    lookup = continuation.resume(self.split_unit(&load).map(Arc::new));
                }
            }
        }
    }

    /// The DWARF that `-gsplit-dwarf` has left in the package, or else in a `.dwo` file.
    fn split_unit(&self, wanted: &SplitDwarfLoad<Reader>) -> Option<Dwarf<Reader>> {
        if let Some(package) = &self.package
            && let Ok(Some(dwarf)) = package.find_cu(wanted.dwo_id, &wanted.parent)
        {
            return Some(dwarf);
        }
        let mut path = PathBuf::new();
        for piece in wanted.comp_dir.into_iter().chain([wanted.path?]) {
            path.push(OsStr::from_bytes(piece.slice()));
        }
        // SAFETY: promised to `load`.
        let file = Arc::new(unsafe { debug_files::map(&path) }.ok()?);
        let mut dwarf = Dwarf::load(|id| self.storage.section(&file, id.dwo_name())).ok()?;
        let unit = dwarf.unit(dwarf.units().next().ok()??).ok()?;
        dwarf.make_dwo(&wanted.parent);
        // The file may be from another build.
        (unit.dwo_id == Some(wanted.dwo_id)).then_some(dwarf)
    }
}

/// Owns the bytes of all sections. Nothing is ever taken out of it.
#[derive(Default)]
struct SectionStorage {
    files: RefCell<Vec<Arc<CodeFile>>>,
    decompressed: RefCell<Vec<Vec<u8>>>,
}

impl SectionStorage {
    /// Returns the section `name` of `file`, and keeps its bytes alive. A missing section is empty.
    fn section(&self, file: &Arc<CodeFile>, name: Option<&str>) -> Result<Reader, Error> {
        let elf = file.parse().ok_or("it is not an ELF file")?;
        let Some(section) = name.and_then(|name| elf.section_by_name(name)) else {
            return Ok(Reader::new(&[], LittleEndian));
        };
        let contents = section.uncompressed_data()?;
        let start = contents.as_ptr();
        let length = contents.len();
        match contents {
            Cow::Borrowed(_) => self.files.borrow_mut().push(file.clone()),
            Cow::Owned(bytes) => self.decompressed.borrow_mut().push(bytes),
        }
        // SAFETY: the bytes are in a mapping or on the heap, so they stay in place when their owner
        // moves, and the storage keeps that owner unchanged until it is dropped. Readers are kept
        // only in the `DebugInfo` fields that are dropped before it, and in values that borrow those.
        let bytes = unsafe { std::slice::from_raw_parts(start, length) };
        Ok(Reader::new(bytes, LittleEndian))
    }
}

/// The units of one file, in order. Each is parsed when a reference first leads into it.
#[derive(Default)]
struct UnitList(OnceCell<Vec<LazyUnit>>);

struct LazyUnit {
    header: UnitHeader<Reader>,
    parsed: OnceCell<Option<Box<gimli::Unit<Reader>>>>,
}

impl LazyUnit {
    fn get<'a>(&'a self, dwarf: &'a Dwarf<Reader>) -> Option<Unit<'a>> {
        let unit = self
            .parsed
            .get_or_init(|| dwarf.unit(self.header).ok().map(Box::new));
        Some(unit.as_ref()?.unit_ref(dwarf))
    }
}

impl UnitList {
    fn all(&self, dwarf: &Dwarf<Reader>) -> &[LazyUnit] {
        self.0.get_or_init(|| {
            let mut units = Vec::new();
            let mut headers = dwarf.units();
            while let Ok(Some(header)) = headers.next() {
                units.push(LazyUnit {
                    header,
                    parsed: OnceCell::new(),
                });
            }
            units
        })
    }

    /// The unit that holds `offset` of `.debug_info`, and the offset in that unit.
    fn find<'a>(
        &'a self,
        dwarf: &'a Dwarf<Reader>,
        offset: DebugInfoOffset,
    ) -> Option<(Unit<'a>, UnitOffset)> {
        let units = self.all(dwarf);
        let after = units.partition_point(|unit| unit.header.offset().0 <= offset.0);
        let unit = units[..after].last()?;
        Some((unit.get(dwarf)?, offset.to_unit_offset(&unit.header)?))
    }
}
