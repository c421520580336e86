//! The DWARF of one binary, with its supplement and its split units.
//!
//! addr2line's own loader hides the entries behind the frames that it finds. Those entries say where
//! a function is defined, so the sections are loaded here instead.

use std::borrow::Cow;
use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use addr2line::{Context, FrameIter, LookupContinuation, LookupResult, SplitDwarfLoad};
use gimli::{DebugInfoOffset, Dwarf, DwarfPackage, LittleEndian, UnitHeader, UnitOffset};
use object::{Object, ObjectSection};

use super::debug_files;
use crate::CodeFile;

/// A part of a section. Despite its lifetime, it must not outlive the [`DebugInfo`] that it is from.
pub type Reader = gimli::EndianSlice<'static, LittleEndian>;
pub type Unit<'a> = gimli::UnitRef<'a, Reader>;
pub type Error = Box<dyn std::error::Error>;

pub struct DebugInfo {
    context: Context<Reader>,
    dwarf: Arc<Dwarf<Reader>>,
    /// The `.dwp` file beside the binary.
    package: Option<DwarfPackage<Reader>>,
    own_units: UnitList,
    supplement_units: UnitList,
    /// For each split unit, the index of its skeleton among `own_units`.
    skeletons: OnceCell<HashMap<gimli::DwoId, usize>>,
    /// The other fields point into it, so it is the last to be dropped.
    storage: Storage,
}

impl DebugInfo {
    /// `supplement` is the file into which `dwz` has moved what several binaries share.
    ///
    /// # Safety
    /// As for [`CodeFile::map`].
    pub unsafe fn load(code: Arc<CodeFile>, supplement: Option<PathBuf>) -> Result<Self, Error> {
        let storage = Storage(RefCell::default());
        let mut dwarf = Dwarf::load(|id| storage.section(&code, Some(id.name())))?;
        if let Some(path) = supplement {
            // SAFETY: the caller's promise.
            let file = unsafe { map(&path)? };
            dwarf.load_sup(|id| storage.section(&file, Some(id.name())))?;
        }
        dwarf.populate_abbreviations_cache(gimli::AbbreviationsCacheStrategy::Duplicates);
        let dwarf = Arc::new(dwarf);

        // SAFETY: the caller's promise.
        let package = unsafe { map(&code.path().with_added_extension("dwp")) }.ok();
        let package = package.and_then(|file| {
            let empty = Reader::new(&[], LittleEndian);
            DwarfPackage::load(|id| storage.section(&file, id.dwo_name()), empty).ok()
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
        let (offset, is_in_supplement) = match reference {
            gimli::AttributeValue::UnitRef(offset) => return Some((from, offset)),
            gimli::AttributeValue::DebugInfoRefSup(offset) => (offset, true),
            gimli::AttributeValue::DebugInfoRef(offset) => {
                let supplement = self.dwarf.sup();
                (
                    offset,
                    supplement.is_some_and(|dwarf| std::ptr::eq(dwarf, from.dwarf)),
                )
            }
            _ => return None,
        };
        if is_in_supplement {
            self.supplement_units.find(self.dwarf.sup()?, offset)
        } else if std::ptr::eq(&*self.dwarf, from.dwarf) {
            self.own_units.find(&self.dwarf, offset)
        } else {
            Some((from, offset.to_unit_offset(&from.header)?))
        }
    }

    /// The unit whose table of files applies to `unit`. For a split unit, that is its skeleton.
    pub fn with_line_table<'a>(&'a self, unit: Unit<'a>) -> Option<Unit<'a>> {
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

    /// Gives a lookup each split unit that it asks for.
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
        let file = unsafe { map(&path) }.ok()?;
        let mut dwarf = Dwarf::load(|id| self.storage.section(&file, id.dwo_name())).ok()?;
        let unit = dwarf.unit(dwarf.units().next().ok()??).ok()?;
        dwarf.make_dwo(&wanted.parent);
        (unit.dwo_id == Some(wanted.dwo_id)).then_some(dwarf)
    }
}

/// # Safety
/// As for [`CodeFile::map`].
unsafe fn map(path: &Path) -> std::io::Result<Arc<CodeFile>> {
    // Opening a pipe or a device could wait for ever.
    if !path.is_file() {
        return Err(std::io::ErrorKind::NotFound.into());
    }
    // SAFETY: the caller's promise.
    unsafe { CodeFile::map(path, File::open(path)?) }.map(Arc::new)
}

/// Owns the bytes of all sections. Nothing is ever taken out of it.
struct Storage(RefCell<Owners>);

#[derive(Default)]
struct Owners {
    files: Vec<Arc<CodeFile>>,
    decompressed: Vec<Vec<u8>>,
}

impl Storage {
    /// A section that the file lacks is empty.
    fn section(&self, file: &Arc<CodeFile>, name: Option<&str>) -> Result<Reader, Error> {
        let elf = debug_files::parse(file).ok_or("it is not an ELF file")?;
        let Some(section) = name.and_then(|name| elf.section_by_name(name)) else {
            return Ok(Reader::new(&[], LittleEndian));
        };
        let mut owners = self.0.borrow_mut();
        let (start, length) = match section.uncompressed_data()? {
            Cow::Borrowed(bytes) => {
                owners.files.push(file.clone());
                (bytes.as_ptr(), bytes.len())
            }
            Cow::Owned(bytes) => {
                let extent = (bytes.as_ptr(), bytes.len());
                owners.decompressed.push(bytes);
                extent
            }
        };
        // SAFETY: the bytes are in a mapping or on the heap, so they stay in place when their owner
        // moves, and the storage keeps that owner unchanged until it is dropped. Readers are kept
        // only in the `DebugInfo` fields that are dropped before it, and in values that borrow those.
        Ok(Reader::new(
            unsafe { std::slice::from_raw_parts(start, length) },
            LittleEndian,
        ))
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
            let (mut headers, mut units) = (dwarf.units(), Vec::new());
            while let Ok(Some(header)) = headers.next() {
                units.push(LazyUnit {
                    header,
                    parsed: OnceCell::new(),
                });
            }
            units
        })
    }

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
