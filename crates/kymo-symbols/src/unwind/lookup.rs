//! Looks up one address in a binary's unwind tables, without reading the rest of them.

use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, EndianSlice,
    FrameDescriptionEntry, LittleEndian, RegisterRule, UnwindContext, UnwindSection,
};

use super::{Rule, Source};
use crate::arch::Registers;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;
type Entry<'a> = FrameDescriptionEntry<Bytes<'a>, usize>;

/// One table of a file.
pub enum Tables {
    /// `.eh_frame_hdr` is at this address.
    Indexed(u64),
    /// `.eh_frame` is at this address, and static programs have no index to it.
    Bare(u64, Index),
    /// The contents of `.debug_frame`.
    Debug(Vec<u8>, Index),
}

/// Where each entry's code starts, and where the entry is. In order.
pub struct Index(Vec<(u64, usize)>);

impl Index {
    fn of<'a>(section: &impl UnwindSection<Bytes<'a>>, bases: &BaseAddresses) -> Self {
        let (mut entries, mut index) = (section.entries(bases), Vec::new());
        while let Ok(Some(entry)) = entries.next() {
            if let CieOrFde::Fde(partial) = entry
                && let Ok(entry) = partial.parse(UnwindSection::cie_from_offset)
            {
                index.push((entry.initial_address(), entry.offset()));
            }
        }
        index.sort_unstable();
        Self(index)
    }

    fn find<'a, S: UnwindSection<Bytes<'a>>>(
        &self,
        section: &S,
        bases: &BaseAddresses,
        address: u64,
    ) -> Option<Entry<'a>> {
        let (_, offset) = self.0[..self.0.partition_point(|it| it.0 <= address)].last()?;
        section
            .fde_from_offset(bases, (*offset).into(), S::cie_from_offset)
            .ok()
    }
}

impl Tables {
    pub fn bare(address: u64, bytes: &[u8]) -> Self {
        let bases = BaseAddresses::default().set_eh_frame(address);
        Self::Bare(
            address,
            Index::of(&EhFrame::new(bytes, LittleEndian), &bases),
        )
    }

    pub fn debug(bytes: Vec<u8>) -> Self {
        let index = Index::of(&DebugFrame::new(&bytes, LittleEndian), &Default::default());
        Self::Debug(bytes, index)
    }

    /// The function around `address`, and the rule there. `loaded` gives the bytes at an address.
    pub fn look_up<'a>(
        &self,
        loaded: impl Fn(u64) -> &'a [u8],
        address: u64,
    ) -> Option<(Range<u64>, Rule)> {
        let bases = BaseAddresses::default();
        match self {
            Self::Indexed(start) => {
                let bases = bases.set_eh_frame_hdr(*start);
                let header = EhFrameHdr::new(loaded(*start), LittleEndian)
                    .parse(&bases, 8)
                    .ok()?;
                let start = header.eh_frame_ptr().direct().ok()?;
                let (section, bases) = (
                    EhFrame::new(loaded(start), LittleEndian),
                    bases.set_eh_frame(start),
                );
                let table = header.table()?;
                let entry =
                    table.fde_for_address(&section, &bases, address, EhFrame::cie_from_offset);
                read(&entry.ok()?, &section, &bases, address)
            }
            Self::Bare(start, index) => {
                let (section, bases) = (
                    EhFrame::new(loaded(*start), LittleEndian),
                    bases.set_eh_frame(*start),
                );
                read(
                    &index.find(&section, &bases, address)?,
                    &section,
                    &bases,
                    address,
                )
            }
            Self::Debug(bytes, index) => {
                let section = DebugFrame::new(bytes, LittleEndian);
                read(
                    &index.find(&section, &bases, address)?,
                    &section,
                    &bases,
                    address,
                )
            }
        }
    }
}

fn read<'a>(
    entry: &Entry<'a>,
    section: &impl UnwindSection<Bytes<'a>>,
    bases: &BaseAddresses,
    address: u64,
) -> Option<(Range<u64>, Rule)> {
    let mut context = UnwindContext::new();
    let row = entry
        .unwind_info_for_address(section, bases, &mut context, address)
        .ok()?;
    let code = |it: &gimli::UnwindExpression<usize>| Some(it.get(section).ok()?.0.slice().into());
    let number = |register: &gimli::Register| {
        u8::try_from(register.0)
            .ok()
            .filter(|it| usize::from(*it) < Registers::COUNT)
    };
    let frame = match row.cfa() {
        CfaRule::RegisterAndOffset { register, offset } => {
            Source::Register(number(register)?, *offset)
        }
        CfaRule::Expression(expression) => Source::Result(code(expression)?),
    };
    let changed = row.registers().filter_map(|(register, rule)| {
        let source = match rule {
            RegisterRule::SameValue => return None,
            RegisterRule::Offset(offset) => Source::SavedAt(*offset),
            RegisterRule::ValOffset(offset) => Source::Offset(*offset),
            RegisterRule::Register(other) => Source::Register(number(other)?, 0),
            RegisterRule::Expression(expression) => Source::SavedAtResult(code(expression)?),
            RegisterRule::ValExpression(expression) => Source::Result(code(expression)?),
            _ => Source::Unknown,
        };
        Some((number(register)?, source))
    });
    let rule = Rule::new(frame, changed.collect(), entry.is_signal_trampoline());
    Some((entry.initial_address()..entry.end_address(), rule))
}
