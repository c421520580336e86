//! One function's instructions, with the probes that each of them needs.

use std::ops::Range;

use iced_x86::{Code as Opcode, Instruction, Mnemonic, OpKind, Register};

use super::instruction::{Flow, decoder, is_filler, is_movable};
use super::survey::Survey;
use crate::units::{Code, Role};

/// How far before an indirect jump its address is computed.
const LOOK_BACK: usize = 24;

/// The probes that run before an instruction.
#[derive(Clone, Copy, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Probes {
    pub enter: bool,
    /// For a conditional jump, only when it is taken.
    pub exit: bool,
    pub resume: bool,
}

pub struct Line {
    pub instruction: Instruction,
    pub flow: Flow,
    pub probes: Probes,
    pub is_movable: bool,
    /// Filler that never runs.
    pub is_dead: bool,
    /// Whether the line before it runs on into it.
    pub is_fallen_into: bool,
}

impl Line {
    pub fn address(&self) -> u64 {
        self.instruction.ip()
    }

    pub fn end(&self) -> u64 {
        self.instruction.next_ip()
    }
}

pub struct Body<'a> {
    pub code: &'a Code<'a>,
    /// The function and its fragments with their padding, by address.
    pub lines: Vec<Line>,
    /// The line with the entry probe.
    pub entry: usize,
    /// Why some exit has no probe.
    pub doubt: Option<&'static str>,
    start: u64,
    parts: Vec<Range<u64>>,
}

impl<'a> Body<'a> {
    pub fn decode(code: &'a Code, survey: &Survey, function: usize) -> Result<Self, &'static str> {
        let mut units = survey.fragments.get(&function).cloned().unwrap_or_default();
        units.push(function);
        units.sort_unstable();
        if let Some(doubt) = units.iter().find_map(|unit| survey.doubts.get(unit)) {
            return Err(doubt);
        }
        let parts: Vec<_> = units
            .iter()
            .map(|unit| code.units[*unit].code.clone())
            .collect();
        let lines = Vec::with_capacity(
            parts
                .iter()
                .map(|it| (it.end - it.start) as usize / 3)
                .sum(),
        );
        let start = code.units[function].code.start;
        let mut body = Self {
            code,
            lines,
            entry: 0,
            doubt: None,
            start,
            parts,
        };
        for unit in units {
            body.add_lines(survey, unit);
        }
        body.check_reachability(survey)?;
        body.entry = body.probe_line(body.line_at(start).ok_or("it is empty")?);
        body.lines[body.entry].probes.enter = true;
        for index in 0..body.lines.len() {
            body.lines[index].probes.exit = body.is_exit(survey, index);
            if survey.landing_pads.contains(body.lines[index].address()) {
                let index = body.probe_line(index);
                body.lines[index].probes.resume = true;
            }
        }
        Ok(body)
    }

    pub fn line_at(&self, address: u64) -> Option<usize> {
        self.lines
            .binary_search_by_key(&address, Line::address)
            .ok()
    }

    pub fn holds(&self, address: u64) -> bool {
        self.parts.iter().any(|part| part.contains(&address))
    }

    pub fn bytes(&self) -> u64 {
        self.parts.iter().map(|part| part.end - part.start).sum()
    }

    pub fn starts_part(&self, address: u64) -> bool {
        self.parts.iter().any(|part| part.start == address)
    }

    /// An `endbr64` stays where indirect jumps land, and the probe comes after it.
    pub fn probe_line(&self, index: usize) -> usize {
        let is_marker = self.lines[index].instruction.code() == Opcode::Endbr64;
        (index + usize::from(is_marker)).min(self.lines.len() - 1)
    }

    fn add_lines(&mut self, survey: &Survey, unit: usize) {
        let unit = &self.code.units[unit];
        let bytes = self.code.bytes(unit.code.start..unit.limit);
        // The function's entry is reached from outside; a fragment's start may be fallen into.
        let (mut is_fallen_into, mut after_call) = (true, false);
        for instruction in decoder(bytes, unit.code.start) {
            let (address, flow) = (instruction.ip(), Flow::of(&instruction));
            let is_padding = address >= unit.code.end;
            // A call that ends a function never returns.
            let runs = is_fallen_into && !(after_call && is_padding);
            let is_filler = is_filler(&instruction);
            let is_dead = is_filler && !runs && !survey.is_reached(address);
            if is_padding && !is_dead {
                break;
            }
            let inside = address + 1..instruction.next_ip();
            let is_split = survey.targets.any_in(inside.clone()) || survey.pinned.any_in(inside);
            self.lines.push(Line {
                instruction,
                flow,
                probes: Probes::default(),
                is_movable: (is_dead || is_movable(&instruction, flow)) && !is_split,
                is_dead,
                is_fallen_into,
            });
            is_fallen_into = flow.falls_through() && !is_dead;
            after_call = flow.is_call() || after_call && is_filler;
            let is_trap = instruction.mnemonic() == Mnemonic::Int3;
            if instruction.next_ip() == unit.code.end
                && is_fallen_into
                && !after_call
                && !is_trap
                && unit.role == Role::Function
            {
                self.doubt = Some("it runs on into the next function");
            }
        }
    }

    /// Code that nothing visibly reaches means that some indirect jump is not understood.
    fn check_reachability(&self, survey: &Survey) -> Result<(), &'static str> {
        let is_unexplained = |line: &Line| {
            !line.is_fallen_into
                && !line.is_dead
                && !survey.is_reached(line.address())
                && line.flow != Flow::Stop
        };
        let is_computed = |line: &Line| {
            line.flow == Flow::IndirectJump && !line.instruction.is_ip_rel_memory_operand()
        };
        if self.lines.iter().any(is_computed) && self.lines.iter().any(is_unexplained) {
            return Err("it jumps to computed addresses that cannot be listed");
        }
        Ok(())
    }

    fn is_exit(&mut self, survey: &Survey, index: usize) -> bool {
        let line = &self.lines[index];
        let has_frame = || self.code.tables.has_frame_at(line.address()) == Some(true);
        let verdict = match line.flow {
            Flow::Return => Ok(true),
            // Jumping to its own `endbr64`, it calls itself.
            Flow::Jump(target) | Flow::Branch(target, _) if self.holds(target) => {
                Ok(target == self.start && target != self.lines[self.entry].address())
            }
            // Compilers point impossible cases just past the end.
            Flow::Jump(target) | Flow::Branch(target, _) if has_frame() => {
                let is_impossible = self.parts.iter().any(|part| part.end == target);
                if is_impossible {
                    Ok(false)
                } else {
                    Err("it jumps into another function's code")
                }
            }
            Flow::Jump(_) | Flow::Branch(..) => Ok(true),
            Flow::RigidBranch(target) => Ok(!self.holds(target)),
            Flow::IndirectJump if has_frame() => Ok(false),
            Flow::IndirectJump => self.is_tail_call(survey, index),
            _ => Ok(false),
        };
        verdict
            .inspect_err(|doubt| self.doubt = Some(doubt))
            .unwrap_or(false)
    }

    /// Tells a tail call from a `switch`, for an indirect jump with no frame on the stack.
    fn is_tail_call(&self, survey: &Survey, index: usize) -> Result<bool, &'static str> {
        let jump = &self.lines[index].instruction;
        let earlier = self.lines[..index]
            .iter()
            .rev()
            .take(LOOK_BACK)
            .map(|line| &line.instruction);
        let writes_target = |it: &&Instruction| {
            it.op0_kind() == OpKind::Register
                && it.op0_register().full_register() == jump.op0_register()
                && !matches!(
                    it.mnemonic(),
                    Mnemonic::Test | Mnemonic::Cmp | Mnemonic::Push
                )
        };
        let source = match jump.op0_kind() {
            OpKind::Register => earlier.clone().find(writes_target).unwrap_or(jump),
            _ => jump,
        };
        let is_register_sum = match source.mnemonic() {
            Mnemonic::Add => true,
            Mnemonic::Lea => source.memory_index() != Register::None,
            _ => false,
        };
        if source.is_ip_rel_memory_operand() && source.mnemonic() != Mnemonic::Lea {
            return Ok(true);
        }
        if is_register_sum || self.reads_own_table(source) {
            return Ok(false);
        }
        let is_label = |line: &Line| {
            line.address() != self.start && survey.address_taken.contains(line.address())
        };
        let has_left_frame = earlier
            .take(1)
            .any(|it| matches!(it.mnemonic(), Mnemonic::Pop | Mnemonic::Leave));
        if !has_left_frame && self.lines.iter().any(is_label) {
            return Err("an indirect jump in it may or may not be a tail call");
        }
        Ok(true)
    }

    /// Whether it loads from a table of absolute addresses in this function.
    fn reads_own_table(&self, load: &Instruction) -> bool {
        let table = self.code.binary.bytes_from(load.memory_displacement64());
        load.memory_base() == Register::None
            && load.memory_index() != Register::None
            && table
                .first_chunk()
                .is_some_and(|first| self.holds(u64::from_le_bytes(*first)))
    }
}
