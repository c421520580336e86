//! Divides a binary's code into units: functions, their split-off parts, and what lies between.

use std::ops::Range;

use kymo_symbols::{Binary, Symbol, UnwindTables};

use crate::Refusal;

const MAX_SPAN: u64 = 1 << 30;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Function,
    /// Part of another function, such as a `.cold` part. It is jumped to, never called.
    Fragment,
    /// Code that is never patched, or data.
    Other,
}

pub struct Unit<'a> {
    pub code: Range<u64>,
    /// The start of the next unit. Alignment padding lies before it.
    pub limit: u64,
    pub symbol: Option<&'a str>,
    pub role: Role,
}

/// A binary's code, with every byte in one unit.
pub struct Code<'a> {
    pub binary: &'a Binary<'a>,
    pub tables: &'a UnwindTables<'a>,
    pub symbols: Vec<Symbol<'a>>,
    pub units: Vec<Unit<'a>>,
    pub span: Range<u64>,
}

impl<'a> Code<'a> {
    pub fn divide(binary: &'a Binary<'a>, tables: &'a UnwindTables<'a>) -> Result<Self, Refusal> {
        let sections = || binary.sections().iter().filter(|section| section.is_code);
        let start = sections().next().ok_or(Refusal::NoCode)?.address;
        let span = start
            ..sections()
                .map(|section| section.range().end)
                .max()
                .unwrap_or(start);
        if span.end - span.start > MAX_SPAN {
            return Err(Refusal::TooLarge);
        }
        let symbols = binary.code_symbols();
        let mut code = Self {
            binary,
            tables,
            symbols,
            units: Vec::new(),
            span,
        };
        let mut units = code.described();
        units.extend(sections().map(|section| Unit {
            code: section.address..section.address,
            limit: 0,
            symbol: None,
            role: Role::Other,
        }));
        units.sort_by_key(|unit| unit.code.start);
        units.dedup_by_key(|unit| unit.code.start);

        let mut next = u64::MAX;
        for unit in units.iter_mut().rev() {
            unit.limit =
                next.min(unit.code.start + binary.bytes_from(unit.code.start).len() as u64);
            unit.code.end = unit.code.end.min(unit.limit);
            next = unit.code.start;
        }
        code.units = units;
        Ok(code)
    }

    /// The code that has a symbol or unwind information, the named first.
    fn described(&self) -> Vec<Unit<'a>> {
        let mut named: Vec<Unit> = Vec::new();
        for symbol in self.symbols.iter().filter(|symbol| symbol.is_function) {
            let start = symbol.address;
            let unwound = || {
                self.tables
                    .entry_at(start)
                    .filter(|it| it.range().start == start)
            };
            let sized = (symbol.size > 0).then(|| start.saturating_add(symbol.size));
            if let Some(end) = sized.or_else(|| Some(unwound()?.range().end))
                && named.last().is_none_or(|last| last.code.start != start)
            {
                named.extend(self.unit(start..end, Some(symbol.name)));
            }
        }
        let is_named = |address| {
            let after = named.partition_point(|unit| unit.code.start <= address);
            named[..after]
                .last()
                .is_some_and(|unit| unit.code.contains(&address))
        };
        let unnamed = self
            .tables
            .entries()
            .iter()
            .filter(|entry| !is_named(entry.range().start));
        let unnamed: Vec<_> = unnamed
            .filter_map(|entry| self.unit(entry.range(), None))
            .collect();
        named.extend(unnamed);
        named
    }

    fn unit(&self, code: Range<u64>, symbol: Option<&'a str>) -> Option<Unit<'a>> {
        let section = self
            .binary
            .section_at(code.start)
            .filter(|section| section.is_code)?;
        // A damaged length may wrap.
        code.end.checked_sub(code.start)?;
        let is_cold = symbol.is_some_and(|name| name.split('.').skip(1).any(|it| it == "cold"));
        let role = if section.name.starts_with(".plt")
            || section.name == ".iplt"
            // Unwinders recognise this code by its bytes.
            || self.tables.entry_at(code.start).is_some_and(|entry| entry.is_signal_return())
            || code.start == self.binary.entry() && symbol.is_none_or(|name| name == "_start")
            // Older glibcs' start files have these empty functions, with no room for a probe.
            || symbol.is_some_and(|it| it == "__libc_csu_fini" || it == "_dl_relocate_static_pie")
        {
            Role::Other
        } else if is_cold || self.tables.has_frame_at(code.start) == Some(true) {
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

    /// The index of the unit that holds `address`, its padding included.
    pub fn unit_at(&self, address: u64) -> Option<usize> {
        let index = self
            .units
            .partition_point(|unit| unit.code.start <= address)
            .checked_sub(1)?;
        (address < self.units[index].limit).then_some(index)
    }

    /// Those of decoded instructions, unit by unit, as sections may adjoin or overlap.
    pub fn decoded_bytes(&self, range: Range<u64>) -> impl Iterator<Item = &'a u8> {
        let units = &self.units[self.unit_at(range.start).unwrap_or(self.units.len())..];
        units
            .iter()
            .take_while(move |unit| unit.code.start < range.end)
            .flat_map(move |unit| {
                let bytes = self.bytes(unit.code.start..unit.limit.min(range.end));
                &bytes[range.start.saturating_sub(unit.code.start) as usize..]
            })
    }

    pub fn bytes(&self, range: Range<u64>) -> &'a [u8] {
        let rest = self.binary.bytes_from(range.start);
        &rest[..rest.len().min((range.end - range.start) as usize)]
    }
}
