//! What `.eh_frame` says about each stretch of code.

use std::cell::RefCell;
use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, EhFrame, EndianSlice, FrameDescriptionEntry, LittleEndian,
    Pointer, Register, RegisterRule, UnwindContext, UnwindSection, UnwindTableRow, X86_64,
};

use crate::{Binary, landing_pads};

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// The unwind information of one stretch of code.
pub struct FrameEntry<'a>(FrameDescriptionEntry<Bytes<'a>, usize>);

impl FrameEntry<'_> {
    /// The code that it covers.
    pub fn range(&self) -> Range<u64> {
        self.0.initial_address()..self.0.end_address()
    }

    /// Whether this is the code through which signal handlers return.
    pub fn is_signal_return(&self) -> bool {
        self.0.is_signal_trampoline()
    }

    /// Where exceptions resume in this code, or `None` if its table cannot be read.
    pub fn landing_pads(&self, binary: &Binary) -> Option<Vec<u64>> {
        match self.0.lsda() {
            None | Some(Pointer::Direct(0)) => Some(Vec::new()),
            Some(Pointer::Direct(table)) => landing_pads::read(binary, table, self.range().start),
            Some(Pointer::Indirect(_)) => None,
        }
    }
}

/// How an unwinder finds the caller and its registers, at some address.
#[derive(PartialEq)]
pub struct FrameRules(CfaRule<usize>, Vec<(Register, RegisterRule<usize>)>);

/// A binary's `.eh_frame`, as far as it can be read.
pub struct UnwindTables<'a> {
    section: EhFrame<Bytes<'a>>,
    bases: BaseAddresses,
    entries: Vec<FrameEntry<'a>>,
}

impl<'a> UnwindTables<'a> {
    /// Indexes the tables of `binary`.
    pub fn read(binary: &Binary<'a>) -> Self {
        let (address, bytes) = binary
            .section(".eh_frame")
            .map_or((0, &[][..]), |it| (it.address, it.bytes));
        let section = EhFrame::new(bytes, LittleEndian);
        let bases = BaseAddresses::default().set_eh_frame(address);
        let (mut entries, mut common) = (Vec::new(), std::collections::BTreeMap::new());
        let mut all = section.entries(&bases);
        while let Ok(Some(entry)) = all.next() {
            match entry {
                CieOrFde::Cie(cie) => _ = common.insert(cie.offset(), cie),
                CieOrFde::Fde(partial) => {
                    let entry =
                        partial.parse(|section, bases, offset| match common.get(&offset.0) {
                            Some(cie) => Ok(cie.clone()),
                            None => section.cie_from_offset(bases, offset),
                        });
                    entries.extend(entry.ok().filter(|it| it.len() > 0).map(FrameEntry));
                }
            }
        }
        entries.sort_by_key(|entry| entry.range().start);
        Self {
            section,
            bases,
            entries,
        }
    }

    /// Every entry, by address.
    pub fn entries(&self) -> &[FrameEntry<'a>] {
        &self.entries
    }

    /// The entry that covers `address`.
    pub fn entry_at(&self, address: u64) -> Option<&FrameEntry<'a>> {
        let after = self
            .entries
            .partition_point(|entry| entry.range().start <= address);
        self.entries[..after]
            .last()
            .filter(|entry| entry.range().contains(&address))
    }

    /// Whether, at `address`, the stack holds more than the return address.
    pub fn has_frame_at(&self, address: u64) -> Option<bool> {
        let bare = CfaRule::RegisterAndOffset {
            register: X86_64::RSP,
            offset: 8,
        };
        self.with_row(address, |row| *row.cfa() != bare)
    }

    /// The rules that hold at `address`, if any do.
    pub fn rules_at(&self, address: u64) -> Option<FrameRules> {
        self.with_row(address, |row| {
            let mut saved = Vec::from_iter(row.registers().cloned());
            saved.sort_unstable_by_key(|(register, _)| *register);
            FrameRules(row.cfa().clone(), saved)
        })
    }

    fn with_row<T>(
        &self,
        address: u64,
        read: impl FnOnce(&UnwindTableRow<usize>) -> T,
    ) -> Option<T> {
        thread_local!(static CONTEXT: RefCell<Box<UnwindContext<usize>>> = Default::default());
        let entry = &self.entry_at(address)?.0;
        CONTEXT.with_borrow_mut(|context| {
            entry
                .unwind_info_for_address(&self.section, &self.bases, context, address)
                .ok()
                .map(read)
        })
    }
}
