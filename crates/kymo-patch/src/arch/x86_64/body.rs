//! Decodes one function, and finds the instructions that need probes: its entry, its exits, and the
//! landing pads at which exceptions resume.
//!
//! Exits are the hard part. Besides `ret`, any jump may be a tail call, and an indirect one may
//! also be a `switch`. Where that cannot be decided, the function is traced with a *doubt*.

use std::ops::Range;

use iced_x86::{Code, Instruction, Mnemonic, OpKind, Register};

use super::instruction::{Flow, decoder, is_filler, is_movable};
use super::survey::Survey;
use crate::probes::CallProbes;
use crate::units::{CodeMap, Role};

/// How many instructions before an indirect jump are searched for the one that computes its target.
const MAX_LOOK_BACK: usize = 24;
/// Few functions have a smaller average, so a list that is sized by it seldom has to grow.
const LOW_BYTES_PER_INSTRUCTION: usize = 3;

/// One instruction of a function.
pub struct BodyInstruction {
    pub decoded: Instruction,
    pub flow: Flow,
    /// The probes that must run before the instruction, if calls are traced.
    pub probes: CallProbes,
    /// Whether the instruction can be part of a patch site.
    pub is_movable: bool,
    /// Whether this is filler that never runs.
    pub is_dead: bool,
    /// Whether the previous instruction runs on into this one.
    pub is_fallen_into: bool,
}

impl BodyInstruction {
    pub fn address(&self) -> u64 {
        self.decoded.ip()
    }

    /// The address after the instruction's last byte.
    pub fn end(&self) -> u64 {
        self.decoded.next_ip()
    }
}

/// The instructions of one function, with those of the fragments that were split off from it.
pub struct Body<'a> {
    pub code: &'a CodeMap<'a>,
    /// The instructions by address, with the padding that follows each part.
    pub instructions: Vec<BodyInstruction>,
    /// The index of the instruction that has the entry probe.
    pub entry: usize,
    /// Why some exit has no probe.
    pub doubt: Option<&'static str>,
    /// The address at which the function is called.
    start: u64,
    /// The addresses of the function and of its fragments, without padding.
    parts: Vec<Range<u64>>,
}

impl<'a> Body<'a> {
    /// Decodes the function in the unit `function`, or says why it is not safe to patch.
    pub fn decode(
        code: &'a CodeMap,
        survey: &Survey,
        function: usize,
    ) -> Result<Self, &'static str> {
        let mut units = survey.fragments.get(&function).cloned().unwrap_or_default();
        units.push(function);
        units.sort_unstable();
        if let Some(reason) = units.iter().find_map(|unit| survey.unsafe_units.get(unit)) {
            return Err(reason);
        }
        let part = |unit: &usize| code.units[*unit].code.clone();
        let mut body = Self {
            code,
            instructions: Vec::new(),
            entry: 0,
            doubt: None,
            start: code.units[function].code.start,
            parts: units.iter().map(part).collect(),
        };
        let expected_count = body.bytes() as usize / LOW_BYTES_PER_INSTRUCTION;
        body.instructions.reserve(expected_count);
        for unit in units {
            body.decode_unit(survey, unit);
        }
        if body.has_unlisted_jump_targets(survey) {
            return Err("it jumps to computed addresses that cannot be listed");
        }
        body.entry = body.probed_instruction(body.index_at(body.start).ok_or("it is empty")?);
        body.assign_probes(survey);
        Ok(body)
    }

    /// The index of the instruction that starts at `address`.
    pub fn index_at(&self, address: u64) -> Option<usize> {
        self.instructions
            .binary_search_by_key(&address, BodyInstruction::address)
            .ok()
    }

    /// The addresses that a run of instructions occupies.
    pub fn addresses(&self, run: &Range<usize>) -> Range<u64> {
        self.instructions[run.start].address()..self.instructions[run.end - 1].end()
    }

    /// Whether `address` is in the function or in one of its fragments.
    pub fn holds(&self, address: u64) -> bool {
        self.parts.iter().any(|part| part.contains(&address))
    }

    /// Whether the function or one of its fragments starts at `address`.
    pub fn starts_part(&self, address: u64) -> bool {
        self.parts.iter().any(|part| part.start == address)
    }

    /// The size of the function with its fragments.
    pub fn bytes(&self) -> u64 {
        self.parts.iter().map(|part| part.end - part.start).sum()
    }

    /// The number of instructions, without filler that never runs.
    pub fn live_instruction_count(&self) -> u64 {
        let instructions = self.instructions.iter();
        instructions
            .filter(|instruction| !instruction.is_dead)
            .count() as u64
    }

    /// The instruction that takes a probe for arrivals at instruction `index`. That is the next one
    /// after an `endbr64`, which must stay where indirect jumps land.
    pub fn probed_instruction(&self, index: usize) -> usize {
        let is_endbr = self.instructions[index].decoded.code() == Code::Endbr64;
        (index + usize::from(is_endbr)).min(self.instructions.len() - 1)
    }

    fn decode_unit(&mut self, survey: &Survey, unit: usize) {
        let unit = &self.code.units[unit];
        let bytes = self.code.bytes(unit.code.start..unit.limit);
        // The function's entry is reached from outside; a fragment's start may be fallen into.
        let mut is_fallen_into = true;
        // Whether there has been nothing but filler since a call.
        let mut follows_call = false;
        for decoded in decoder(bytes, unit.code.start) {
            let address = decoded.ip();
            let flow = Flow::of(&decoded);
            let is_filler = is_filler(&decoded);
            let is_padding = address >= unit.code.end;
            // A call that ends a function never returns.
            let is_run_into = is_fallen_into && !(follows_call && is_padding);
            let is_dead = is_filler && !is_run_into && !survey.is_reached(address);
            if is_padding && !is_dead {
                break;
            }
            // Some code jumps into the middle of an instruction, to skip a `lock` prefix.
            let is_split = survey.is_any_reached(address + 1..decoded.next_ip());
            self.instructions.push(BodyInstruction {
                decoded,
                flow,
                probes: CallProbes::default(),
                is_movable: (is_dead || is_movable(&decoded, flow)) && !is_split,
                is_dead,
                is_fallen_into,
            });
            is_fallen_into = flow.falls_through() && !is_dead;
            follows_call = flow.is_call() || (follows_call && is_filler);

            let runs_on = is_fallen_into && !follows_call && decoded.mnemonic() != Mnemonic::Int3;
            if runs_on && decoded.next_ip() == unit.code.end && unit.role == Role::Function {
                self.doubt = Some("it runs on into the next function");
            }
        }
    }

    /// Whether the function has a computed jump, and also code that nothing is known to reach. The
    /// jump then has targets that the survey has missed, and a patch site might lie over one.
    fn has_unlisted_jump_targets(&self, survey: &Survey) -> bool {
        let is_computed_jump = |instruction: &BodyInstruction| {
            instruction.flow == Flow::IndirectJump
                && !instruction.decoded.is_ip_rel_memory_operand()
        };
        let is_unexplained = |instruction: &BodyInstruction| {
            !instruction.is_fallen_into
                && !instruction.is_dead
                && !survey.is_reached(instruction.address())
                && instruction.flow != Flow::Stop
        };
        self.instructions.iter().any(is_computed_jump)
            && self.instructions.iter().any(is_unexplained)
    }

    fn assign_probes(&mut self, survey: &Survey) {
        self.instructions[self.entry].probes.enter = true;
        for index in 0..self.instructions.len() {
            match self.is_exit(survey, index) {
                Ok(is_exit) => self.instructions[index].probes.exit = is_exit,
                Err(doubt) => self.doubt = Some(doubt),
            }
            if survey
                .landing_pads
                .contains(self.instructions[index].address())
            {
                let probed = self.probed_instruction(index);
                self.instructions[probed].probes.resume = true;
            }
        }
    }

    /// Whether instruction `index` ends a call of the function, or why that cannot be told.
    fn is_exit(&self, survey: &Survey, index: usize) -> Result<bool, &'static str> {
        let instruction = &self.instructions[index];
        // A tail call is made only once the function's frame is gone from the stack.
        let has_frame = || self.code.tables.has_frame_at(instruction.address());
        match instruction.flow {
            Flow::Return => Ok(true),
            Flow::Jump(target) | Flow::Branch { target, .. } => {
                if self.holds(target) {
                    // A jump to its own `endbr64` passes the entry probe, and so is a tail call.
                    let entry_probe = self.instructions[self.entry].address();
                    Ok(target == self.start && target != entry_probe)
                } else if !has_frame() {
                    Ok(true)
                } else if self.parts.iter().any(|part| part.end == target) {
                    // Compilers point impossible cases just past the end.
                    Ok(false)
                } else {
                    Err("it jumps into another function's code")
                }
            }
            Flow::ImmovableBranch(target) => Ok(!self.holds(target)),
            Flow::IndirectJump if !has_frame() => self.is_tail_call(survey, index),
            _ => Ok(false),
        }
    }

    /// Tells a tail call from a `switch`, for an indirect jump with no frame on the stack.
    fn is_tail_call(&self, survey: &Survey, index: usize) -> Result<bool, &'static str> {
        let source = self.target_source(index);
        // A global variable holds a function pointer.
        if source.is_ip_rel_memory_operand() && source.mnemonic() != Mnemonic::Lea {
            return Ok(true);
        }
        // A `switch` adds an offset from its table to a base, or has a table of whole addresses.
        let is_sum = match source.mnemonic() {
            Mnemonic::Add => true,
            Mnemonic::Lea => source.memory_index() != Register::None,
            _ => false,
        };
        if is_sum || self.reads_own_table(source) {
            return Ok(false);
        }
        // What is left is a tail call, or a computed `goto` to a label whose address is taken.
        let is_label = |instruction: &BodyInstruction| {
            let address = instruction.address();
            address != self.start && survey.address_taken.contains(address)
        };
        let follows_epilogue = self.instructions[..index].last().is_some_and(|previous| {
            matches!(previous.decoded.mnemonic(), Mnemonic::Pop | Mnemonic::Leave)
        });
        if !follows_epilogue && self.instructions.iter().any(is_label) {
            return Err("an indirect jump in it may or may not be a tail call");
        }
        Ok(true)
    }

    /// The instruction that loads or computes the target of the indirect jump at `index`. Failing
    /// any other, that is the jump itself.
    fn target_source(&self, index: usize) -> &Instruction {
        let jump = &self.instructions[index].decoded;
        if jump.op0_kind() != OpKind::Register {
            return jump;
        }
        for earlier in self.instructions[..index].iter().rev().take(MAX_LOOK_BACK) {
            let earlier = &earlier.decoded;
            let only_reads = matches!(
                earlier.mnemonic(),
                Mnemonic::Test | Mnemonic::Cmp | Mnemonic::Push
            );
            if earlier.op0_kind() == OpKind::Register
                && earlier.op0_register().full_register() == jump.op0_register()
                && !only_reads
            {
                return earlier;
            }
        }
        jump
    }

    /// Whether `load` reads from a table of absolute addresses that lead into this function.
    fn reads_own_table(&self, load: &Instruction) -> bool {
        let table = self.code.binary.bytes_from(load.memory_displacement64());
        load.memory_base() == Register::None
            && load.memory_index() != Register::None
            && table
                .first_chunk()
                .is_some_and(|first| self.holds(u64::from_le_bytes(*first)))
    }
}
