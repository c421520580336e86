//! Reads all of a binary's `.eh_frame`, for the planner of patches.
//!
//! Stripping leaves this section, as exceptions need it. So it shows where functions begin and end
//! without symbols, whether a stack frame is set up at an address, and where exceptions resume.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, EhFrame, EndianSlice, FrameDescriptionEntry, LittleEndian,
    Pointer, Register, RegisterRule, UnwindContext, UnwindSection, UnwindTableRow,
};

use super::landing_pads;
use crate::arch::SP;
use crate::binary::Binary;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// The unwind information (FDE) of one function, or of one part of a function.
pub struct FrameEntry<'a>(FrameDescriptionEntry<Bytes<'a>, usize>);

impl FrameEntry<'_> {
    /// The addresses of the code that the entry covers.
    pub fn range(&self) -> Range<u64> {
        self.0.initial_address()..self.0.end_address()
    }

    /// Whether this is the code through which signal handlers return.
    pub fn is_signal_return(&self) -> bool {
        self.0.is_signal_trampoline()
    }

    /// The addresses at which exceptions resume in this code, or `None` if its exception table
    /// cannot be read.
    pub fn landing_pads(&self, binary: &Binary) -> Option<Vec<u64>> {
        match self.0.lsda() {
            None | Some(Pointer::Direct(0)) => Some(Vec::new()),
            Some(Pointer::Direct(table)) => {
                landing_pads::read(binary.bytes_from(table), table, self.range().start)
            }
            Some(Pointer::Indirect(_)) => None,
        }
    }
}

/// The unwind rules at one address. They serve only to test whether two addresses unwind alike.
#[derive(PartialEq)]
pub struct FrameRules {
    cfa: CfaRule<usize>,
    /// The rule for each register that has one, sorted by register.
    registers: Vec<(Register, RegisterRule<usize>)>,
}

/// A binary's `.eh_frame`, as far as it can be read.
pub struct UnwindTables<'a> {
    section: EhFrame<Bytes<'a>>,
    bases: BaseAddresses,
    entries: Vec<FrameEntry<'a>>,
}

impl<'a> UnwindTables<'a> {
    /// Reads every entry of `binary`, up to the first damage.
    pub fn read(binary: &Binary<'a>) -> Self {
        let (address, bytes) = match binary.section(".eh_frame") {
            Some(section) => (section.address, section.bytes),
            None => (0, &[][..]),
        };
        let section = EhFrame::new(bytes, LittleEndian);
        let bases = BaseAddresses::default().set_eh_frame(address);
        let mut entries = Vec::new();
        // Thousands of entries share each common entry (CIE), which is therefore parsed only once.
        let mut cies = BTreeMap::new();
        let mut records = section.entries(&bases);
        while let Ok(Some(record)) = records.next() {
            match record {
                CieOrFde::Cie(cie) => {
                    cies.insert(cie.offset(), cie);
                }
                CieOrFde::Fde(partial) => {
                    let fde = partial.parse(|section, bases, offset| match cies.get(&offset.0) {
                        Some(cie) => Ok(cie.clone()),
                        None => section.cie_from_offset(bases, offset),
                    });
                    if let Ok(fde) = fde
                        && fde.len() > 0
                    {
                        entries.push(FrameEntry(fde));
                    }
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

    /// Whether the tables say that the stack holds more than the return address at `address`.
    pub fn has_frame_at(&self, address: u64) -> bool {
        let only_return_address = CfaRule::RegisterAndOffset {
            register: Register(SP.into()),
            offset: 8,
        };
        self.with_row(address, |row| *row.cfa() != only_return_address)
            .unwrap_or(false)
    }

    /// The rules that hold at `address`, if an entry covers it.
    pub fn rules_at(&self, address: u64) -> Option<FrameRules> {
        self.with_row(address, |row| {
            let mut registers: Vec<_> = row.registers().cloned().collect();
            registers.sort_unstable_by_key(|(register, _)| *register);
            let cfa = row.cfa().clone();
            FrameRules { cfa, registers }
        })
    }

    fn with_row<T>(
        &self,
        address: u64,
        read: impl FnOnce(&UnwindTableRow<usize>) -> T,
    ) -> Option<T> {
        // A context is large, and one is needed for most jumps of a binary, so it is reused.
        thread_local!(static CONTEXT: RefCell<Box<UnwindContext<usize>>> = Default::default());
        let fde = &self.entry_at(address)?.0;
        CONTEXT.with_borrow_mut(|context| {
            let row = fde.unwind_info_for_address(&self.section, &self.bases, context, address);
            row.ok().map(read)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::UnwindTables;
    use crate::binary::Binary;
    use crate::test_elf::{TEXT, TestElf};

    #[test]
    fn a_frame_lasts_from_a_push_to_its_pop() {
        let instructions = [
            0x41, 0x0e, 16, // 1: CFA = rsp + 16
            0x42, 0x0e, 8, // 3: CFA = rsp + 8
        ];
        let elf = TestElf::new(&[0x90; 5]).unwind_entry(TEXT, 4, &instructions);
        let file = elf.build();
        let tables = UnwindTables::read(&Binary::parse(&file).unwrap());
        let has_frame = [0, 1, 2, 3, 4].map(|offset| tables.has_frame_at(TEXT + offset));
        assert_eq!(has_frame, [false, true, true, false, false]);
        assert!(tables.rules_at(TEXT) == tables.rules_at(TEXT + 3));
        assert!(tables.rules_at(TEXT) != tables.rules_at(TEXT + 2));
    }

    #[test]
    fn entries_are_sorted_and_empty_ones_dropped() {
        let elf = TestElf::new(&[0x90; 8])
            .unwind_entry(TEXT + 4, 4, &[])
            .unwind_entry(TEXT + 2, 0, &[])
            .unwind_entry(TEXT, 4, &[]);
        let file = elf.build();
        let tables = UnwindTables::read(&Binary::parse(&file).unwrap());
        let ranges: Vec<_> = tables.entries().iter().map(|fde| fde.range()).collect();
        assert_eq!(ranges, [TEXT..TEXT + 4, TEXT + 4..TEXT + 8]);
    }
}
