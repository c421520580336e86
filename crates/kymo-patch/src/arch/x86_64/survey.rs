//! Finds every address in a binary at which control can arrive other than by falling through.
//!
//! No patch site may have such an address in its middle. The target of a direct jump is the one
//! exception, since the jump can be pointed elsewhere. All others are *pinned*: the starts of
//! functions, return addresses, landing pads, the cases of a `switch`, and whatever a pointer holds.
//!
//! Too many pinned addresses only make sites harder to place; too few would break the program.

use std::ops::Range;

use iced_x86::{Instruction, Mnemonic, OpKind, Register};
use rustc_hash::FxHashMap;

use super::encoding::LONG_JUMP_BYTES;
use super::fragments::{self, OutwardJump};
use super::instruction::{Flow, decoder, is_filler};
use crate::address_set::AddressSet;
use crate::parallel;
use crate::units::{CodeMap, Role};

/// A direct jump, which can be pointed elsewhere.
#[derive(Clone, Copy)]
pub struct Jump {
    pub target: u64,
    /// The address of the jump itself.
    pub source: u64,
    pub length: u8,
}

impl Jump {
    /// Whether the jump ends in a 32-bit displacement, and so can reach a trampoline.
    pub fn is_long(&self) -> bool {
        u64::from(self.length) >= LONG_JUMP_BYTES
    }
}

/// Where control can arrive in one binary. Units of code are given by their index in the code map.
pub struct Survey {
    /// The addresses that are reached in a way that cannot be redirected.
    pub pinned: AddressSet,
    /// The addresses that are pinned because a pointer or an instruction holds them.
    pub address_taken: AddressSet,
    /// The addresses that are pinned because exceptions resume there.
    pub landing_pads: AddressSet,
    /// The addresses that are pinned because a table of offsets leads there.
    pub cases: AddressSet,
    /// The targets of direct jumps.
    pub jump_targets: AddressSet,
    /// The units that must not be touched, each with the reason.
    pub unsafe_units: FxHashMap<usize, &'static str>,
    /// The split-off fragments of each function that has any.
    pub fragments: FxHashMap<usize, Vec<usize>>,
    /// The direct jumps that may lead into a wanted function, sorted by their target.
    jumps: Vec<Jump>,
}

impl Survey {
    /// Surveys all of `code`. `wanted` says of each unit whether it may get probes. Units that turn
    /// out to be fragments have their role corrected.
    pub fn of(code: &mut CodeMap, wanted: &[bool]) -> Self {
        let scans = parallel::map_chunks(code.units.len(), |units| {
            let mut scan = Scan::new(code);
            for index in units {
                scan.decode_unit(code, index, wanted[index]);
            }
            scan
        });
        let merged = scans.into_iter().reduce(Scan::merge);
        let mut scan = merged.unwrap_or_else(|| Scan::new(code));
        for symbol in &code.symbols {
            scan.survey.pinned.insert(symbol.address);
        }
        for address in std::mem::take(&mut scan.code_constants) {
            scan.take_address(address);
        }
        scan.pin_targets_of_unsafe_units(code);
        scan.read_pointers(code);
        scan.read_landing_pads(code);
        scan.read_jump_tables(code);

        let mut survey = scan.survey;
        survey.fragments = fragments::assign(code, &scan.outward_jumps, &survey.address_taken);
        survey.jumps.sort_unstable_by_key(|jump| jump.target);
        survey
    }

    /// The direct jumps that lead to `target`.
    pub fn jumps_to(&self, target: u64) -> &[Jump] {
        if !self.jump_targets.contains(target) {
            return &[];
        }
        let rest = &self.jumps[self.jumps.partition_point(|jump| jump.target < target)..];
        let count = rest.iter().take_while(|jump| jump.target == target).count();
        &rest[..count]
    }

    /// Whether control can arrive at `address` other than by falling through.
    pub fn is_reached(&self, address: u64) -> bool {
        self.pinned.contains(address) || self.jump_targets.contains(address)
    }

    /// Whether [`Self::is_reached`] holds for any of `addresses`.
    pub fn is_any_reached(&self, addresses: Range<u64>) -> bool {
        self.jump_targets.any_in(addresses.clone()) || self.pinned.any_in(addresses)
    }
}

/// A survey in progress, with what decoding has found and only later steps can judge.
struct Scan {
    survey: Survey,
    /// The addresses at which an instruction starts. No other address can be a true target.
    instruction_starts: AddressSet,
    outward_jumps: Vec<OutwardJump>,
    table_candidates: Vec<TableCandidates>,
    /// The addresses in code that instructions hold as constants.
    code_constants: Vec<u64>,
}

/// The addresses that one unit computes. Each may be a jump table, or a label that one counts from.
struct TableCandidates {
    unit: usize,
    addresses: Vec<u64>,
}

impl Scan {
    fn new(code: &CodeMap) -> Self {
        // A jump may lead just past the last instruction.
        let empty_set = || AddressSet::new(code.span.start..code.span.end + 1);
        Self {
            survey: Survey {
                pinned: empty_set(),
                address_taken: empty_set(),
                landing_pads: empty_set(),
                cases: empty_set(),
                jump_targets: empty_set(),
                unsafe_units: FxHashMap::default(),
                fragments: FxHashMap::default(),
                jumps: Vec::new(),
            },
            instruction_starts: empty_set(),
            outward_jumps: Vec::new(),
            table_candidates: Vec::new(),
            code_constants: Vec::new(),
        }
    }

    /// Adds what decoding has found in the `later` units.
    fn merge(mut self, later: Self) -> Self {
        let survey = &mut self.survey;
        survey.pinned.insert_all(&later.survey.pinned);
        survey.jump_targets.insert_all(&later.survey.jump_targets);
        survey.unsafe_units.extend(later.survey.unsafe_units);
        survey.jumps.extend(later.survey.jumps);
        self.instruction_starts
            .insert_all(&later.instruction_starts);
        self.outward_jumps.extend(later.outward_jumps);
        self.table_candidates.extend(later.table_candidates);
        self.code_constants.extend(later.code_constants);
        self
    }

    fn mark_unsafe(&mut self, unit: usize, reason: &'static str) {
        self.survey.unsafe_units.insert(unit, reason);
    }

    /// Decodes one unit with its padding, and notes every address that it refers to.
    fn decode_unit(&mut self, code: &CodeMap, index: usize, is_wanted: bool) {
        let unit = &code.units[index];
        // A function without a name may turn out to be the fragment of a wanted one.
        let needs_inner_jumps = is_wanted || unit.role != Role::Function || unit.symbol.is_none();
        let rseq_descriptors = code.binary.section("__rseq_cs");
        let rseq_descriptors = rseq_descriptors.map_or(0..0, |section| section.range());
        let has_absolute_addresses = !code.binary.is_position_independent();
        let mut computed = Vec::new();
        // A table's address may be loaded in one part of a function and used in another.
        let mut may_use_table = unit.role == Role::Fragment;
        self.survey.pinned.insert(unit.code.start);
        self.instruction_starts.insert(unit.limit);

        let mut decoder = decoder(code.bytes(unit.code.start..unit.limit), unit.code.start);
        let mut instruction = Instruction::default();
        while decoder.can_decode() {
            decoder.decode_out(&mut instruction);
            let flow = Flow::of(&instruction);
            let is_known_code = instruction.ip() < unit.code.end;
            self.instruction_starts.insert(instruction.ip());
            if is_known_code && (instruction.is_invalid() || instruction.next_ip() > unit.code.end)
            {
                self.mark_unsafe(index, "it holds bytes that are not instructions");
            }

            match flow {
                Flow::Jump(target) | Flow::Branch { target, .. } if is_known_code => {
                    let leaves_unit = !unit.code.contains(&target);
                    self.survey.jump_targets.insert(target);
                    if leaves_unit || needs_inner_jumps {
                        self.survey.jumps.push(Jump {
                            target,
                            source: instruction.ip(),
                            length: instruction.len() as u8,
                        });
                    }
                    if leaves_unit {
                        may_use_table = true;
                        self.outward_jumps.push(OutwardJump {
                            unit: index,
                            target,
                        });
                    }
                }
                // What lies between units may be data, so a jump there is never rewritten.
                Flow::Jump(target)
                | Flow::Branch { target, .. }
                | Flow::ImmovableBranch(target)
                | Flow::Call(target) => self.survey.pinned.insert(target),
                Flow::IndirectJump => may_use_table = true,
                _ => {}
            }
            if flow.is_call() {
                self.survey.pinned.insert(instruction.next_ip());
            }

            let operand = if instruction.memory_base() == Register::RIP {
                let address = instruction.memory_displacement64();
                if instruction.mnemonic() == Mnemonic::Lea {
                    self.note_constant(code, address);
                    computed.push(address);
                } else if code.span.contains(&address) && !is_filler(&instruction) {
                    self.note_data_in_code(code, address, is_known_code);
                }
                address
            } else if has_absolute_addresses && let Some(value) = wide_immediate(&instruction) {
                self.note_constant(code, value);
                if value >= code.span.start {
                    computed.push(value);
                }
                value
            } else {
                continue;
            };
            if rseq_descriptors.contains(&operand) {
                self.mark_unsafe(index, "it has a restartable sequence, which cannot move");
            }
        }

        if may_use_table && !computed.is_empty() {
            computed.sort_unstable();
            computed.dedup();
            self.table_candidates.push(TableCandidates {
                unit: index,
                addresses: computed,
            });
        }
    }

    fn note_constant(&mut self, code: &CodeMap, value: u64) {
        if code.span.contains(&value) {
            self.code_constants.push(value);
        }
    }

    /// Notes that an instruction reads memory at `address`, which lies among the code. That is
    /// `certain` unless the instruction itself may be data.
    fn note_data_in_code(&mut self, code: &CodeMap, address: u64, certain: bool) {
        let Some(unit) = code.unit_at(address) else {
            return;
        };
        self.survey.pinned.insert(address);
        if certain && code.units[unit].code.contains(&address) {
            self.mark_unsafe(unit, "its bytes are read as data");
        }
    }

    /// Pins where the jumps of unsafe units lead. They may be data, and must not be rewritten.
    fn pin_targets_of_unsafe_units(&mut self, code: &CodeMap) {
        let survey = &mut self.survey;
        let mut unsafe_bytes = AddressSet::new(code.span.clone());
        for unit in survey.unsafe_units.keys() {
            for address in code.units[*unit].code.clone() {
                unsafe_bytes.insert(address);
            }
        }
        let is_unsafe = |jump: &mut Jump| unsafe_bytes.contains(jump.source);
        for jump in survey.jumps.extract_if(.., is_unsafe) {
            survey.pinned.insert(jump.target);
        }
    }

    /// Notes that something holds `address`, if an instruction starts there.
    fn take_address(&mut self, address: u64) {
        if self.instruction_starts.contains(address) {
            self.survey.pinned.insert(address);
            self.survey.address_taken.insert(address);
        }
    }

    /// Finds the pointers to code in the binary's data.
    ///
    /// A position-independent binary has them in the addends of its relocations, unless those are
    /// packed. Otherwise they stand in the data itself, where any aligned word may be one.
    fn read_pointers(&mut self, code: &CodeMap) {
        /// An `Elf64_Rela` has three words, and the addend is the last.
        const RELA_WORDS: usize = 3;
        let binary = code.binary;
        let has_packed_relocations = binary.section(".relr.dyn").is_some();
        for section in binary.sections().iter().filter(|section| !section.is_code) {
            let holds_pointers = (section.is_writable && has_packed_relocations)
                || (!binary.is_position_independent() && !section.name.starts_with(".eh_frame"));
            let (first_byte, stride) = if section.name.starts_with(".rela") {
                (8 * (RELA_WORDS - 1), RELA_WORDS)
            } else if holds_pointers {
                let bytes_to_alignment = section.address.wrapping_neg() % 8;
                (bytes_to_alignment as usize, 1)
            } else {
                continue;
            };
            let bytes = section.bytes.get(first_byte..).unwrap_or_default();
            let (words, _) = bytes.as_chunks();
            for word in words.iter().step_by(stride) {
                self.take_address(u64::from_le_bytes(*word));
            }
        }
    }

    fn read_landing_pads(&mut self, code: &CodeMap) {
        for entry in code.tables.entries() {
            let Some(unit) = code.unit_at(entry.range().start) else {
                continue;
            };
            let Some(pads) = entry.landing_pads(code.binary) else {
                self.mark_unsafe(unit, "its exception table cannot be read");
                continue;
            };
            for pad in pads {
                self.survey.pinned.insert(pad);
                self.survey.landing_pads.insert(pad);
            }
        }
    }

    /// Tries each computed address as a table of 32-bit offsets. Those count from the table itself
    /// in a `switch`, and from a label of the unit in a computed `goto`.
    fn read_jump_tables(&mut self, code: &CodeMap) {
        for TableCandidates { unit, addresses } in std::mem::take(&mut self.table_candidates) {
            let own = &code.units[unit].code;
            let is_label = |address: &&u64| own.contains(address) && **address != own.start;
            for &table in &addresses {
                for &label in addresses.iter().filter(is_label) {
                    self.read_jump_table(code, unit, table, label);
                }
                self.read_jump_table(code, unit, table, table);
            }
        }
    }

    /// Pins the targets of a table of offsets from `base`. It ends at its first impossible entry.
    fn read_jump_table(&mut self, code: &CodeMap, unit: usize, table: u64, base: u64) {
        let (entries, _) = code.binary.bytes_from(table).as_chunks();
        for (position, entry) in entries.iter().enumerate() {
            let target = base.wrapping_add_signed(i32::from_le_bytes(*entry).into());
            if !self.instruction_starts.contains(target) {
                break;
            }
            self.survey.pinned.insert(target);
            self.survey.cases.insert(target);
            if base != table {
                self.survey.address_taken.insert(target);
            }
            // The instructions at a label can pass for one entry by chance, but hardly for two.
            if position > 0 && code.units[unit].code.contains(&table) {
                self.mark_unsafe(unit, "it holds a jump table among its instructions");
            }
        }
    }
}

/// The instruction's last operand, if that is a constant wide enough to be an address.
fn wide_immediate(instruction: &Instruction) -> Option<u64> {
    let last = instruction.op_count().checked_sub(1)?;
    match instruction.op_kind(last) {
        OpKind::Immediate32 | OpKind::Immediate32to64 | OpKind::Immediate64 => {
            Some(instruction.immediate(last))
        }
        _ => None,
    }
}
