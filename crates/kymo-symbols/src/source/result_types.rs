//! Reads from DWARF the type that each function returns, for labels such as `double* solve(int)`.
//!
//! Symbols do not have that type. Only the binary's own units are read, not split or shared ones.

use std::borrow::Cow;
use std::collections::BTreeMap;

use gimli::{AttributeValue, DwAt, EndianSlice, LittleEndian, UnitOffset};
use object::{Object, ObjectSection};

use crate::code_file::CodeFile;

/// How many references are followed in a row, since damaged information can refer to itself.
const MAX_DEPTH: u32 = 16;

type Reader<'a> = EndianSlice<'a, LittleEndian>;

/// Identifies one entry of the debug information, such as a function or a type.
#[derive(Clone, Copy)]
struct EntryId {
    /// An index into [`TypeNamer::units`].
    unit: usize,
    offset: UnitOffset,
}

/// The type of each function's result as C writes it, by the address at which the function starts.
pub fn read(debug_file: &CodeFile) -> Option<BTreeMap<u64, String>> {
    let elf = debug_file.parse()?;
    let load_section = |id: gimli::SectionId| match elf.section_by_name(id.name()) {
        Some(section) => section.uncompressed_data(),
        None => Ok(Cow::default()),
    };
    let sections = gimli::DwarfSections::load(load_section).ok()?;
    let dwarf = sections.borrow(|bytes| Reader::new(bytes, LittleEndian));
    let mut units = Vec::new();
    let mut headers = dwarf.units();
    while let Ok(Some(header)) = headers.next() {
        units.extend(dwarf.unit(header));
    }
    let namer = TypeNamer {
        dwarf: &dwarf,
        units: &units,
    };
    let mut types = BTreeMap::new();
    for (index, unit) in units.iter().enumerate() {
        let mut entries = unit.entries();
        while let Ok(Some(entry)) = entries.next_dfs() {
            let id = EntryId {
                unit: index,
                offset: entry.offset(),
            };
            if entry.tag() == gimli::DW_TAG_subprogram
                && let Ok(mut ranges) = dwarf.die_ranges(unit, entry)
                && let Ok(Some(first)) = ranges.next()
                && let Some(name) = namer.result_of(id, MAX_DEPTH)
            {
                types.insert(first.begin, name);
            }
        }
    }
    Some(types)
}

/// Spells out the types of one binary.
struct TypeNamer<'a> {
    dwarf: &'a gimli::Dwarf<Reader<'a>>,
    units: &'a [gimli::Unit<Reader<'a>>],
}

impl<'a> TypeNamer<'a> {
    fn attribute(&self, id: EntryId, name: DwAt) -> Option<AttributeValue<Reader<'a>>> {
        self.units[id.unit].entry(id.offset).ok()?.attr_value(name)
    }

    /// The entry that a `reference` in `from` points to, unless that is in another file.
    fn follow(&self, from: EntryId, reference: AttributeValue<Reader>) -> Option<EntryId> {
        match reference {
            AttributeValue::UnitRef(offset) => Some(EntryId { offset, ..from }),
            AttributeValue::DebugInfoRef(offset) => {
                self.units.iter().enumerate().find_map(|(index, unit)| {
                    Some(EntryId {
                        unit: index,
                        offset: offset.to_unit_offset(&unit.header)?,
                    })
                })
            }
            _ => None,
        }
    }

    /// The type that `function` returns. The entry for the code of a method, or of a function that
    /// is also inlined, leaves that to the declaration which it refers to.
    fn result_of(&self, function: EntryId, depth: u32) -> Option<String> {
        let declaration = self
            .attribute(function, gimli::DW_AT_abstract_origin)
            .or_else(|| self.attribute(function, gimli::DW_AT_specification));
        if let Some(reference) = declaration
            && self.attribute(function, gimli::DW_AT_type).is_none()
        {
            return self.result_of(self.follow(function, reference)?, depth.checked_sub(1)?);
        }
        self.type_of(function, depth)
    }

    /// The type that `owner` refers to: a function's result, or what a pointer or qualifier applies to.
    fn type_of(&self, owner: EntryId, depth: u32) -> Option<String> {
        let Some(reference) = self.attribute(owner, gimli::DW_AT_type) else {
            return Some("void".into());
        };
        let id = self.follow(owner, reference)?;
        let depth = depth.checked_sub(1)?;
        let unit = &self.units[id.unit];
        if let Some(name) = self.attribute(id, gimli::DW_AT_name) {
            let name = self.dwarf.attr_string(unit, name).ok()?;
            return Some(name.to_string_lossy().into());
        }
        let suffix = match unit.entry(id.offset).ok()?.tag() {
            gimli::DW_TAG_pointer_type => "*",
            gimli::DW_TAG_reference_type => "&",
            gimli::DW_TAG_rvalue_reference_type => "&&",
            gimli::DW_TAG_const_type => " const",
            gimli::DW_TAG_volatile_type => " volatile",
            _ => return None,
        };
        Some(self.type_of(id, depth)? + suffix)
    }
}
