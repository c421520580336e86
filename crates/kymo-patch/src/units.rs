//! Divides a binary's code into *units*: functions, their split-off parts, and what lies between.
//!
//! Units begin where a symbol or an entry of the unwind tables begins, so a stripped binary is
//! divided too. Every byte of code belongs to exactly one unit.

use std::ops::Range;

use kymo_symbols::{Binary, Symbol, UnwindTables};

use crate::refusal::Refusal;

/// Jumps reach 2 GiB, and must get from all of the code to the trampolines beside it.
const MAX_CODE_SPAN: u64 = 1 << 30;

/// Empty functions in the start files of older glibcs, which have no room for a probe.
const EMPTY_START_FUNCTIONS: [&str; 2] = ["__libc_csu_fini", "_dl_relocate_static_pie"];

/// What a unit is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Function,
    /// Part of another function, such as a `.cold` part. It is jumped to, never called.
    Fragment,
    /// Code that is never patched, or data.
    Other,
}

/// One stretch of a binary's code.
pub struct Unit<'a> {
    /// The addresses that are known to hold the unit's instructions.
    pub code: Range<u64>,
    /// The start of the next unit. Alignment padding lies between `code` and this address.
    pub limit: u64,
    /// The mangled name.
    pub symbol: Option<&'a str>,
    pub role: Role,
}

/// A binary's code, divided into units.
pub struct CodeMap<'a> {
    pub binary: &'a Binary<'a>,
    pub tables: &'a UnwindTables<'a>,
    /// All symbols in code, by address.
    pub symbols: Vec<Symbol<'a>>,
    /// The units, by address.
    pub units: Vec<Unit<'a>>,
    /// The addresses from the first byte of code to the last.
    pub span: Range<u64>,
}

impl<'a> CodeMap<'a> {
    pub fn divide(binary: &'a Binary<'a>, tables: &'a UnwindTables<'a>) -> Result<Self, Refusal> {
        let sections = || binary.sections().iter().filter(|section| section.is_code);
        let start = sections().next().ok_or(Refusal::NoCode)?.address;
        let end = sections().map(|section| section.range().end).max();
        let span = start..end.unwrap_or(start);
        if span.end - span.start > MAX_CODE_SPAN {
            return Err(Refusal::TooLarge);
        }
        let mut map = Self {
            binary,
            tables,
            symbols: binary.code_symbols(),
            units: Vec::new(),
            span,
        };

        // Of the units that start at one address, the first in this list is kept.
        let mut units = map.units_from_symbols();
        units.extend(map.units_from_unwind_tables(&units));
        units.extend(sections().map(|section| Unit {
            code: section.address..section.address,
            limit: 0,
            symbol: None,
            role: Role::Other,
        }));
        units.sort_by_key(|unit| unit.code.start);
        units.dedup_by_key(|unit| unit.code.start);

        let mut next_start = u64::MAX;
        for unit in units.iter_mut().rev() {
            let section_end = unit.code.start + binary.bytes_from(unit.code.start).len() as u64;
            unit.limit = next_start.min(section_end);
            unit.code.end = unit.code.end.min(unit.limit);
            next_start = unit.code.start;
        }
        map.units = units;
        Ok(map)
    }

    /// A unit for each address that has a function's symbol, and whose end is known.
    fn units_from_symbols(&self) -> Vec<Unit<'a>> {
        let mut units: Vec<Unit> = Vec::new();
        for symbol in self.symbols.iter().filter(|symbol| symbol.is_function) {
            let start = symbol.address;
            let is_alias = units.last().is_some_and(|last| last.code.start == start);
            if !is_alias && let Some(end) = self.end_of(symbol) {
                units.extend(self.unit(start..end, Some(symbol.name)));
            }
        }
        units
    }

    /// Where a function ends, by its symbol's size or else by its entry in the unwind tables.
    fn end_of(&self, symbol: &Symbol) -> Option<u64> {
        if symbol.size > 0 {
            return Some(symbol.address.saturating_add(symbol.size));
        }
        let covered = self.tables.entry_at(symbol.address)?.range();
        (covered.start == symbol.address).then_some(covered.end)
    }

    /// A unit for each entry of the unwind tables that does not start in one of the `named` units.
    fn units_from_unwind_tables(&self, named: &[Unit]) -> Vec<Unit<'a>> {
        let is_named = |address| {
            let after = named.partition_point(|unit| unit.code.start <= address);
            named[..after]
                .last()
                .is_some_and(|unit| unit.code.contains(&address))
        };
        let entries = self.tables.entries().iter();
        entries
            .filter(|entry| !is_named(entry.range().start))
            .filter_map(|entry| self.unit(entry.range(), None))
            .collect()
    }

    /// Makes a unit of `code`, if that starts in a section of code. Its limit is set later.
    fn unit(&self, code: Range<u64>, symbol: Option<&'a str>) -> Option<Unit<'a>> {
        let section = self.binary.section_at(code.start)?;
        // A damaged length may wrap around.
        if !section.is_code || code.end < code.start {
            return None;
        }
        let is_cold = symbol.is_some_and(|name| name.split('.').skip(1).any(|word| word == "cold"));
        let role = if self.is_never_patched(code.start, symbol, section.name) {
            Role::Other
        } else if is_cold || self.tables.has_frame_at(code.start) {
            Role::Fragment
        } else {
            Role::Function
        };
        Some(Unit {
            code,
            limit: 0,
            symbol,
            role,
        })
    }

    fn is_never_patched(&self, start: u64, symbol: Option<&str>, section: &str) -> bool {
        let is_stub = section.starts_with(".plt") || section == ".iplt";
        // Unwinders recognise the code through which signal handlers return by its bytes.
        let entry = self.tables.entry_at(start);
        let is_signal_return = entry.is_some_and(|entry| entry.is_signal_return());
        let is_program_entry =
            start == self.binary.entry() && symbol.is_none_or(|name| name == "_start");
        let is_empty = symbol.is_some_and(|name| EMPTY_START_FUNCTIONS.contains(&name));
        is_stub || is_signal_return || is_program_entry || is_empty
    }

    /// The index of the unit that holds `address`, its padding included.
    pub fn unit_at(&self, address: u64) -> Option<usize> {
        let after = self
            .units
            .partition_point(|unit| unit.code.start <= address);
        let index = after.checked_sub(1)?;
        (address < self.units[index].limit).then_some(index)
    }

    /// The bytes of `range` as the decoder has seen them. They are gathered unit by unit, since
    /// sections may adjoin or overlap.
    pub fn decoded_bytes(&self, range: Range<u64>) -> impl Iterator<Item = &'a u8> {
        let first = self.unit_at(range.start).unwrap_or(self.units.len());
        self.units[first..]
            .iter()
            .take_while(move |unit| unit.code.start < range.end)
            .flat_map(move |unit| {
                let bytes = self.bytes(unit.code.start..unit.limit.min(range.end));
                &bytes[range.start.saturating_sub(unit.code.start) as usize..]
            })
    }

    /// The bytes of `range`, as far as the section at its start goes.
    pub fn bytes(&self, range: Range<u64>) -> &'a [u8] {
        let rest = self.binary.bytes_from(range.start);
        &rest[..rest.len().min((range.end - range.start) as usize)]
    }
}

#[cfg(test)]
mod tests {
    use kymo_symbols::{Binary, UnwindTables};

    use super::CodeMap;
    use crate::test_elf::{DATA, EXECUTABLE, TEXT, TestElf};

    fn describe(elf: TestElf) -> String {
        let file = elf.build();
        let binary = Binary::parse(&file).unwrap();
        let tables = UnwindTables::read(&binary);
        let mut text = String::new();
        for unit in CodeMap::divide(&binary, &tables).unwrap().units {
            let name = unit.symbol.unwrap_or("-");
            text += &format!("{:x?} {:x} {name} {:?}\n", unit.code, unit.limit, unit.role);
        }
        text
    }

    #[test]
    fn units_come_from_symbols_and_unwind_tables_and_leave_no_gap() {
        let elf = TestElf::new(&[0x90; 0x40])
            .function("too_long", TEXT + 8, 0x10)
            .function("sizeless", TEXT + 0x10, 0)
            .unwind_entry(TEXT + 0x10, 4, &[])
            .unwind_entry(TEXT + 0x20, 4, &[])
            .function("endless", TEXT + 0x30, 0);
        insta::assert_snapshot!(describe(elf), @"
        1000..1000 1008 - Other
        1008..1010 1010 too_long Function
        1010..1014 1020 sizeless Function
        1020..1024 1040 - Function
        ");
    }

    #[test]
    fn cold_parts_and_stubs_are_not_functions() {
        let starts_with_a_frame = [0x0e, 32];
        let elf = TestElf::new(&[0x90; 6])
            .function("solve.cold.1", TEXT, 2)
            .unwind_entry(TEXT + 2, 2, &starts_with_a_frame)
            .function("cold", TEXT + 4, 2)
            .section(".plt.sec", DATA, EXECUTABLE, &[0x90; 2])
            .unwind_entry(DATA, 2, &[]);
        insta::assert_snapshot!(describe(elf), @"
        1000..1002 1002 solve.cold.1 Fragment
        1002..1004 1004 - Fragment
        1004..1006 1006 cold Function
        3000..3002 3002 - Other
        ");
    }
}
