//! Finds the unwind rule at one address, without reading the rest of a binary's tables.
//!
//! The tables are DWARF call frame information, with one entry (FDE) for each function. An index
//! leads from an address to its entry, which gimli then interprets up to that address.

use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, EndianSlice,
    FrameDescriptionEntry, LittleEndian, UnwindContext, UnwindExpression, UnwindSection,
};

use super::rule::{RegisterRule, UnwindRule, ValueRule};
use crate::arch::Registers;
use crate::elf_contents::ElfContents;

const ADDRESS_BYTES: u8 = 8;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;
type Fde<'a> = FrameDescriptionEntry<Bytes<'a>, usize>;

/// One table of call frame information.
pub enum FrameTable {
    /// `.eh_frame` with the linker's index, `.eh_frame_hdr`, which is at the address `index`.
    Indexed { index: u64 },
    /// `.eh_frame` at `address`, without the linker's index, as in a static program.
    Unindexed { address: u64, index: FdeIndex },
    /// The contents of `.debug_frame`, which is not loaded and may be compressed.
    DebugFrame { bytes: Vec<u8>, index: FdeIndex },
}

impl FrameTable {
    /// Indexes the `.eh_frame` that is loaded at `address`.
    pub fn from_eh_frame(address: u64, bytes: &[u8]) -> Self {
        let bases = BaseAddresses::default().set_eh_frame(address);
        let index = FdeIndex::build(&EhFrame::new(bytes, LittleEndian), &bases);
        Self::Unindexed { address, index }
    }

    /// Indexes the contents of `.debug_frame`.
    pub fn from_debug_frame(bytes: Vec<u8>) -> Self {
        let bases = BaseAddresses::default();
        let index = FdeIndex::build(&DebugFrame::new(&bytes, LittleEndian), &bases);
        Self::DebugFrame { bytes, index }
    }

    /// The addresses of the function around `pc`, and the rule there. `file` has this table.
    pub fn look_up(&self, file: &ElfContents, pc: u64) -> Option<(Range<u64>, UnwindRule)> {
        let bases = BaseAddresses::default();
        match self {
            Self::Indexed { index } => {
                let bases = bases.set_eh_frame_hdr(*index);
                let header = EhFrameHdr::new(file.bytes_from(*index), LittleEndian);
                let header = header.parse(&bases, ADDRESS_BYTES).ok()?;
                let address = header.eh_frame_ptr().direct().ok()?;
                let section = EhFrame::new(file.bytes_from(address), LittleEndian);
                let bases = bases.set_eh_frame(address);
                let fde = header
                    .table()?
                    .fde_for_address(&section, &bases, pc, EhFrame::cie_from_offset)
                    .ok()?;
                interpret(&fde, &section, &bases, pc)
            }
            Self::Unindexed { address, index } => {
                let section = EhFrame::new(file.bytes_from(*address), LittleEndian);
                let bases = bases.set_eh_frame(*address);
                interpret(&index.find(&section, &bases, pc)?, &section, &bases, pc)
            }
            Self::DebugFrame { bytes, index } => {
                let section = DebugFrame::new(bytes, LittleEndian);
                interpret(&index.find(&section, &bases, pc)?, &section, &bases, pc)
            }
        }
    }
}

/// An index for a table that comes without one, sorted by address.
pub struct FdeIndex(Vec<IndexRow>);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct IndexRow {
    code_start: u64,
    /// The offset in the table of the entry for that code.
    fde_offset: usize,
}

impl FdeIndex {
    fn build<'a>(section: &impl UnwindSection<Bytes<'a>>, bases: &BaseAddresses) -> Self {
        let mut rows = Vec::new();
        let mut entries = section.entries(bases);
        while let Ok(Some(entry)) = entries.next() {
            if let CieOrFde::Fde(partial) = entry
                && let Ok(fde) = partial.parse(UnwindSection::cie_from_offset)
            {
                rows.push(IndexRow {
                    code_start: fde.initial_address(),
                    fde_offset: fde.offset(),
                });
            }
        }
        rows.sort_unstable();
        Self(rows)
    }

    /// The last entry that starts at or before `pc`. It may end before `pc` too.
    fn find<'a, S: UnwindSection<Bytes<'a>>>(
        &self,
        section: &S,
        bases: &BaseAddresses,
        pc: u64,
    ) -> Option<Fde<'a>> {
        let after = self.0.partition_point(|row| row.code_start <= pc);
        let offset = self.0[..after].last()?.fde_offset;
        section
            .fde_from_offset(bases, offset.into(), S::cie_from_offset)
            .ok()
    }
}

/// Returns the code that `fde` covers, and its rule at `pc`.
fn interpret<'a>(
    fde: &Fde<'a>,
    section: &impl UnwindSection<Bytes<'a>>,
    bases: &BaseAddresses,
    pc: u64,
) -> Option<(Range<u64>, UnwindRule)> {
    let mut context = UnwindContext::new();
    let row = fde
        .unwind_info_for_address(section, bases, &mut context, pc)
        .ok()?;
    let cfa = match row.cfa() {
        CfaRule::RegisterAndOffset { register, offset } => ValueRule::Register {
            register: tracked_register(*register)?,
            offset: *offset,
        },
        CfaRule::Expression(expression) => ValueRule::Expression(bytes_of(expression, section)?),
    };
    let registers = row.registers().filter_map(|(register, rule)| {
        Some(RegisterRule {
            register: tracked_register(*register)?,
            value: value_rule(rule, section)?,
        })
    });
    let rule = UnwindRule {
        cfa,
        registers: registers.collect(),
        is_interruption: fde.is_signal_trampoline(),
    };
    Some((fde.initial_address()..fde.end_address(), rule))
}

/// Converts gimli's rule for a register. Returns `None` if the register is to keep its value.
fn value_rule<'a>(
    rule: &gimli::RegisterRule<usize>,
    section: &impl UnwindSection<Bytes<'a>>,
) -> Option<ValueRule> {
    use gimli::RegisterRule::*;
    Some(match rule {
        SameValue => return None,
        Offset(offset) => ValueRule::SavedAtCfa(*offset),
        ValOffset(offset) => ValueRule::Cfa(*offset),
        Register(other) => ValueRule::Register {
            register: tracked_register(*other)?,
            offset: 0,
        },
        Expression(expression) => ValueRule::SavedAtExpression(bytes_of(expression, section)?),
        ValExpression(expression) => ValueRule::Expression(bytes_of(expression, section)?),
        _ => ValueRule::Unknown,
    })
}

/// The number of `register`, if it is one that [`Registers`] holds.
fn tracked_register(register: gimli::Register) -> Option<u8> {
    (usize::from(register.0) < Registers::COUNT).then_some(register.0 as u8)
}

fn bytes_of<'a>(
    expression: &UnwindExpression<usize>,
    section: &impl UnwindSection<Bytes<'a>>,
) -> Option<Box<[u8]>> {
    Some(expression.get(section).ok()?.0.slice().into())
}
