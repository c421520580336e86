//! Finds every address at which control can arrive other than by falling through.
//!
//! Too many such addresses only make windows harder to place; too few would break the program.

use std::ops::Range;

use iced_x86::{Instruction, Mnemonic, OpKind, Register};
use rustc_hash::FxHashMap;

use super::instruction::{Flow, decoder, is_filler};
use crate::address_set::AddressSet;
use crate::parallel;
use crate::units::{Code, Role};

/// A direct jump, which can be pointed elsewhere.
#[derive(Clone, Copy)]
pub struct Jump {
    pub target: u64,
    pub source: u64,
    pub length: u8,
}

impl Jump {
    /// Whether it ends in a 32-bit displacement.
    pub fn is_long(&self) -> bool {
        self.length >= 5
    }
}

pub struct Survey {
    /// Reached in a way that cannot be redirected.
    pub pinned: AddressSet,
    /// Pinned because something holds the address itself.
    pub address_taken: AddressSet,
    pub landing_pads: AddressSet,
    /// Pinned because a table of offsets leads there.
    pub cases: AddressSet,
    /// The targets of `jumps`.
    pub targets: AddressSet,
    /// Why a unit must not be touched.
    pub doubts: FxHashMap<usize, &'static str>,
    /// The fragments of each function.
    pub fragments: FxHashMap<usize, Vec<usize>>,
    /// Those that may lead into a wanted function.
    jumps: Vec<Jump>,
    boundaries: AddressSet,
    /// Jumps from one unit to an address in another.
    links: Vec<(usize, u64)>,
    /// Units that jump indirectly or load a label, with the addresses that they compute.
    computed: Vec<(usize, Vec<u64>)>,
    /// Addresses in code that instructions hold.
    constants: Vec<u64>,
}

impl Survey {
    /// `wanted` says of each unit whether it may get probes.
    pub fn of(code: &mut Code, wanted: &[bool]) -> Self {
        let shares = parallel::shares(code.units.len(), |units| {
            let mut survey = Self::empty(code);
            for index in units {
                // A function without a name may turn out to be a fragment.
                let unit = &code.units[index];
                let is_idle =
                    !wanted[index] && unit.role == Role::Function && unit.symbol.is_some();
                survey.decode(code, index, is_idle);
            }
            survey
        });
        let mut survey = shares
            .into_iter()
            .reduce(Self::merged)
            .unwrap_or_else(|| Self::empty(code));
        code.symbols
            .iter()
            .for_each(|symbol| survey.pinned.insert(symbol.address));
        std::mem::take(&mut survey.constants)
            .into_iter()
            .for_each(|address| survey.take_address(address));
        survey.pin_doubtful_jumps(code);
        survey.read_pointers(code);
        survey.read_landing_pads(code);
        survey.read_jump_tables(code);
        survey.adopt_fragments(code);
        survey.jumps.sort_unstable_by_key(|jump| jump.target);
        survey
    }

    fn empty(code: &Code) -> Self {
        let set = || AddressSet::new(code.span.start..code.span.end + 1);
        let (doubts, fragments, jumps, links, computed, constants) = Default::default();
        let [
            pinned,
            address_taken,
            landing_pads,
            cases,
            targets,
            boundaries,
        ] = [(); 6].map(|()| set());
        Self {
            pinned,
            address_taken,
            landing_pads,
            cases,
            targets,
            doubts,
            fragments,
            jumps,
            boundaries,
            links,
            computed,
            constants,
        }
    }

    /// Adds what decoding found in later units.
    fn merged(mut self, mut other: Self) -> Self {
        self.pinned.add_all(&other.pinned);
        self.targets.add_all(&other.targets);
        self.boundaries.add_all(&other.boundaries);
        self.doubts.extend(other.doubts);
        self.jumps.append(&mut other.jumps);
        self.links.append(&mut other.links);
        self.computed.append(&mut other.computed);
        self.constants.append(&mut other.constants);
        self
    }

    pub fn jumps_to(&self, target: u64) -> &[Jump] {
        if !self.targets.contains(target) {
            return &[];
        }
        let rest = &self.jumps[self.jumps.partition_point(|jump| jump.target < target)..];
        &rest[..rest.iter().take_while(|jump| jump.target == target).count()]
    }

    pub fn is_reached(&self, address: u64) -> bool {
        self.pinned.contains(address) || self.targets.contains(address)
    }

    /// The jumps inside a unit that `is_idle` are of no use.
    fn decode(&mut self, code: &Code, index: usize, is_idle: bool) {
        let unit = &code.units[index];
        let restartable = code
            .binary
            .section("__rseq_cs")
            .map_or(0..0, |it| it.range());
        let has_absolute_addresses = !code.binary.is_position_independent();
        let (mut computed, mut jumps_indirectly) = (Vec::new(), false);
        let mut decoder = decoder(code.bytes(unit.code.start..unit.limit), unit.code.start);
        let mut instruction = Instruction::default();
        self.pinned.insert(unit.code.start);
        self.boundaries.insert(unit.limit);
        while decoder.can_decode() {
            decoder.decode_out(&mut instruction);
            let (address, flow) = (instruction.ip(), Flow::of(&instruction));
            let is_known_code = address < unit.code.end;
            self.boundaries.insert(address);
            if is_known_code && (instruction.is_invalid() || instruction.next_ip() > unit.code.end)
            {
                self.doubts
                    .insert(index, "it holds bytes that are not instructions");
            }
            match flow {
                Flow::Jump(target) | Flow::Branch(target, _) if is_known_code => {
                    let (is_inside, length) =
                        (unit.code.contains(&target), instruction.len() as u8);
                    if !(is_inside && is_idle) {
                        self.jumps.push(Jump {
                            target,
                            source: address,
                            length,
                        });
                    }
                    self.targets.insert(target);
                    if !is_inside {
                        self.links.push((index, target));
                    }
                }
                Flow::Jump(target) | Flow::Branch(target, _) | Flow::RigidBranch(target) => {
                    self.pinned.insert(target);
                }
                Flow::Call(target) => self.pinned.insert(target),
                Flow::IndirectJump => jumps_indirectly = true,
                _ => {}
            }
            if flow.is_call() {
                self.pinned.insert(instruction.next_ip());
            }
            let mut used = None;
            if instruction.memory_base() == Register::RIP {
                let operand = *used.insert(instruction.memory_displacement64());
                if instruction.mnemonic() == Mnemonic::Lea {
                    computed.push(operand);
                    self.constants
                        .extend(code.span.contains(&operand).then_some(operand));
                } else if code.span.contains(&operand)
                    && !is_filler(&instruction)
                    && let Some(read) = code.unit_at(operand)
                {
                    self.pinned.insert(operand);
                    if is_known_code && code.units[read].code.contains(&operand) {
                        self.doubts.insert(read, "its bytes are read as data");
                    }
                }
            } else if has_absolute_addresses {
                used = immediate(&instruction);
                self.constants
                    .extend(used.filter(|value| code.span.contains(value)));
                computed.extend(used.filter(|value| *value >= code.span.start));
            }
            if used.is_some_and(|address| restartable.contains(&address)) {
                self.doubts
                    .insert(index, "it has a restartable sequence, which cannot move");
            }
        }

        // A table's address may be loaded in one part of a function and used in another.
        if !computed.is_empty()
            && (jumps_indirectly
                || unit.role == Role::Fragment
                || self.links.last().is_some_and(|it| it.0 == index))
        {
            computed.sort_unstable();
            computed.dedup();
            self.computed.push((index, computed));
        }
    }

    /// What may be data must not be rewritten as if it were a jump.
    fn pin_doubtful_jumps(&mut self, code: &Code) {
        let mut doubtful = AddressSet::new(code.span.clone());
        let all = self
            .doubts
            .keys()
            .flat_map(|unit| code.units[*unit].code.clone());
        all.for_each(|address| doubtful.insert(address));
        for jump in self
            .jumps
            .extract_if(.., |jump| doubtful.contains(jump.source))
        {
            self.pinned.insert(jump.target);
        }
    }

    fn take_address(&mut self, address: u64) {
        if self.boundaries.contains(address) {
            self.pinned.insert(address);
            self.address_taken.insert(address);
        }
    }

    /// Pointers to code stand in the data itself, or else in the addends of its relocations.
    fn read_pointers(&mut self, code: &Code) {
        let binary = code.binary;
        let has_packed_relocations = binary.section(".relr.dyn").is_some();
        for section in binary.sections().iter().filter(|section| !section.is_code) {
            let words = |skip| {
                section
                    .bytes
                    .get(skip..)
                    .unwrap_or_default()
                    .as_chunks()
                    .0
                    .iter()
            };
            let take = |word: &[u8; 8]| self.take_address(u64::from_le_bytes(*word));
            if section.name.starts_with(".rela") {
                words(16).step_by(3).for_each(take);
            } else if section.is_writable && has_packed_relocations
                || !binary.is_position_independent() && !section.name.starts_with(".eh_frame")
            {
                words((section.address.wrapping_neg() % 8) as usize).for_each(take);
            }
        }
    }

    fn read_landing_pads(&mut self, code: &Code) {
        for entry in code.tables.entries() {
            let Some(unit) = code.unit_at(entry.range().start) else {
                continue;
            };
            let Some(pads) = entry.landing_pads(code.binary) else {
                self.doubts
                    .insert(unit, "its exception table cannot be read");
                continue;
            };
            for pad in pads {
                self.pinned.insert(pad);
                self.landing_pads.insert(pad);
            }
        }
    }

    /// Tries each computed address as a table of 32-bit offsets, from itself (a `switch`) and from
    /// each label of the unit (a computed `goto`). A table ends at its first impossible entry.
    fn read_jump_tables(&mut self, code: &Code) {
        for (index, computed) in std::mem::take(&mut self.computed) {
            let own = &code.units[index].code;
            let labels = computed
                .iter()
                .filter(|it| own.contains(it) && **it != own.start);
            for &table in &computed {
                for base in labels.clone().copied().chain([table]) {
                    self.read_table(code, index, table, base, own);
                }
            }
        }
    }

    fn read_table(&mut self, code: &Code, index: usize, table: u64, base: u64, own: &Range<u64>) {
        for (position, entry) in code
            .binary
            .bytes_from(table)
            .as_chunks()
            .0
            .iter()
            .enumerate()
        {
            let target = base.wrapping_add_signed(i32::from_le_bytes(*entry).into());
            if !self.boundaries.contains(target) {
                break;
            }
            self.pinned.insert(target);
            self.cases.insert(target);
            if base != table {
                self.address_taken.insert(target);
            }
            // The instructions at a label can pass for one entry by chance.
            if own.contains(&table) && position > 0 {
                self.doubts
                    .insert(index, "it holds a jump table among its instructions");
            }
        }
    }

    /// Gives each fragment to the function that it is named after, or that it exchanges jumps with.
    fn adopt_fragments(&mut self, code: &mut Code) {
        let links: Vec<_> = std::mem::take(&mut self.links)
            .into_iter()
            .filter_map(|(from, target)| Some((from, code.unit_at(target)?, target)))
            .filter(|(from, to, _)| from != to && code.units[*to].role != Role::Other)
            .collect();
        // A stripped binary does not name its cold parts, but only they are linked to a middle.
        for &(from, to, target) in &links {
            let is_middle = target != code.units[to].code.start;
            let cold = from.min(to);
            let unit = &mut code.units[cold];
            if is_middle
                && unit.role == Role::Function
                && unit.symbol.is_none()
                && !self.address_taken.contains(unit.code.start)
            {
                unit.role = Role::Fragment;
            }
        }
        let is = |index: usize, role| code.units[index].role == role;
        let mut owners = FxHashMap::default();
        let inward = links.iter().map(|&(from, to, _)| (from, to));
        let is_return = |link: &&(usize, usize, u64)| link.2 != code.units[link.1].code.start;
        let outward = links
            .iter()
            .filter(is_return)
            .map(|&(from, to, _)| (to, from));
        for (function, fragment) in inward.chain(outward) {
            if is(function, Role::Function) && is(fragment, Role::Fragment) {
                owners.entry(fragment).or_insert(function);
            }
        }
        let mut orphans = FxHashMap::default();
        for (index, unit) in code.units.iter().enumerate() {
            if let Some((name, _)) = unit.symbol.and_then(|it| it.rsplit_once(".cold"))
                && !owners.contains_key(&index)
            {
                orphans.insert(name, index);
            }
        }
        for (index, unit) in code
            .units
            .iter()
            .enumerate()
            .filter(|_| !orphans.is_empty())
        {
            if let Some(fragment) = unit.symbol.and_then(|name| orphans.get(name)) {
                owners.insert(*fragment, index);
            }
        }
        for (fragment, function) in owners {
            self.fragments.entry(function).or_default().push(fragment);
        }
    }
}

fn immediate(instruction: &Instruction) -> Option<u64> {
    let last = instruction.op_count().checked_sub(1)?;
    let wide = [
        OpKind::Immediate32,
        OpKind::Immediate32to64,
        OpKind::Immediate64,
    ];
    wide.contains(&instruction.op_kind(last))
        .then(|| instruction.immediate(last))
}
