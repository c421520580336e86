//! What functions return, which only debug information knows.

use std::borrow::Cow;
use std::collections::BTreeMap;

use gimli::{AttributeValue, DwAt, EndianSlice, LittleEndian, UnitOffset};
use object::{Object, ObjectSection};

use super::debug_files;
use crate::CodeFile;

/// Damaged information can refer to itself.
const MAX_DEPTH: u32 = 16;

type Reader<'a> = EndianSlice<'a, LittleEndian>;
/// The index of a unit, and the place of an entry in it.
type Place = (usize, UnitOffset);

/// The type of each function's result as C writes it, by the address at which the function starts.
pub fn read(code: &CodeFile) -> Option<BTreeMap<u64, String>> {
    let file = debug_files::parse(code)?;
    let section = |id: gimli::SectionId| {
        file.section_by_name(id.name())
            .map_or(Ok(Cow::default()), |it| it.uncompressed_data())
    };
    let sections = gimli::DwarfSections::load(section).ok()?;
    let dwarf = sections.borrow(|it| Reader::new(it, LittleEndian));
    let (mut headers, mut units) = (dwarf.units(), Vec::new());
    while let Ok(Some(header)) = headers.next() {
        units.extend(dwarf.unit(header));
    }
    let (types, mut all) = (
        Types {
            dwarf: &dwarf,
            units: &units,
        },
        BTreeMap::new(),
    );
    for (index, unit) in units.iter().enumerate() {
        let mut entries = unit.entries();
        while let Ok(Some(entry)) = entries.next_dfs() {
            if entry.tag() == gimli::DW_TAG_subprogram
                && let Ok(mut ranges) = dwarf.die_ranges(unit, entry)
                && let Ok(Some(first)) = ranges.next()
                && let Some(name) = types.result_of((index, entry.offset()), MAX_DEPTH)
            {
                all.insert(first.begin, name);
            }
        }
    }
    Some(all)
}

struct Types<'a> {
    dwarf: &'a gimli::Dwarf<Reader<'a>>,
    units: &'a [gimli::Unit<Reader<'a>>],
}

impl<'a> Types<'a> {
    fn value(&self, (unit, offset): Place, name: DwAt) -> Option<AttributeValue<Reader<'a>>> {
        self.units[unit].entry(offset).ok()?.attr_value(name)
    }

    /// `None` for an entry of another file.
    fn follow(&self, from: Place, reference: AttributeValue<Reader>) -> Option<Place> {
        match reference {
            AttributeValue::UnitRef(offset) => Some((from.0, offset)),
            AttributeValue::DebugInfoRef(offset) => {
                let within = |it: &gimli::Unit<_>| offset.to_unit_offset(&it.header);
                self.units
                    .iter()
                    .enumerate()
                    .find_map(|(index, it)| Some((index, within(it)?)))
            }
            _ => None,
        }
    }

    /// The code of a method, or of a function that is also inlined, only refers to its declaration.
    fn result_of(&self, function: Place, depth: u32) -> Option<String> {
        let declaration = [gimli::DW_AT_abstract_origin, gimli::DW_AT_specification]
            .into_iter()
            .find_map(|it| self.value(function, it))
            .filter(|_| self.value(function, gimli::DW_AT_type).is_none());
        match declaration {
            Some(it) => self.result_of(self.follow(function, it)?, depth.checked_sub(1)?),
            None => self.type_of(function, depth),
        }
    }

    fn type_of(&self, owner: Place, depth: u32) -> Option<String> {
        let Some(reference) = self.value(owner, gimli::DW_AT_type) else {
            return Some("void".into());
        };
        let (place, depth) = (self.follow(owner, reference)?, depth.checked_sub(1)?);
        let unit = &self.units[place.0];
        if let Some(name) = self.value(place, gimli::DW_AT_name) {
            return Some(
                self.dwarf
                    .attr_string(unit, name)
                    .ok()?
                    .to_string_lossy()
                    .into(),
            );
        }
        let ending = match unit.entry(place.1).ok()?.tag() {
            gimli::DW_TAG_pointer_type => "*",
            gimli::DW_TAG_reference_type => "&",
            gimli::DW_TAG_rvalue_reference_type => "&&",
            gimli::DW_TAG_const_type => " const",
            gimli::DW_TAG_volatile_type => " volatile",
            _ => return None,
        };
        Some(self.type_of(place, depth)? + ending)
    }
}
