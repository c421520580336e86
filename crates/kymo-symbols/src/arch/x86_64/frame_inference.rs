//! x86-64 registers, and what instructions reveal of a frame where the tables do not.

use std::collections::BTreeMap;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};

use crate::unwind::{Rule, Source};

// DWARF's numbers.
pub const FP: u8 = 6;
pub const SP: u8 = 7;
pub const PC: u8 = 16;
const GENERAL: [Register; 16] = {
    use Register::*;
    [
        RAX, RDX, RCX, RBX, RSI, RDI, RBP, RSP, R8, R9, R10, R11, R12, R13, R14, R15,
    ]
};

const LONGEST_CALL: usize = 7;
/// Instructions to follow in search of a return. OpenBLAS's kernels have thousands.
const SEARCH_STEPS: usize = 20_000;
/// A bit for each register that a call keeps.
const KEPT: u16 = 1 << 3 | 1 << FP | 0xf << 12;

/// The targets of the direct jumps and branches in `code`, which lies at `address`.
pub fn jump_targets(code: &[u8], address: u64) -> impl Iterator<Item = u64> {
    let all = Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter();
    let jumps = all.filter(|next| next.is_jcc_short_or_near() || next.is_jmp_short_or_near());
    jumps.map(|jump| jump.near_branch_target())
}

/// The registers of one frame, by DWARF's numbers. Some may be unknown.
#[derive(Clone, Copy, Default)]
pub struct Registers {
    values: [u64; Self::COUNT],
    known: u32,
}

impl Registers {
    /// The general registers, and then the program counter.
    pub const COUNT: usize = 17;

    /// All of them.
    pub fn all(values: [u64; Self::COUNT]) -> Self {
        Self {
            values,
            known: u32::MAX,
        }
    }

    /// Only the program counter and the stack pointer.
    pub fn at(pc: u64, sp: u64) -> Self {
        let mut registers = Self::default();
        registers.set(PC, Some(pc));
        registers.set(SP, Some(sp));
        registers
    }

    /// The program counter, or zero.
    pub fn pc(&self) -> u64 {
        self.get(PC).unwrap_or(0)
    }

    /// The stack pointer, or zero.
    pub fn sp(&self) -> u64 {
        self.get(SP).unwrap_or(0)
    }

    /// The frame pointer.
    pub fn fp(&self) -> Option<u64> {
        self.get(FP)
    }

    /// The same with another frame pointer.
    pub fn with_fp(mut self, value: u64) -> Self {
        self.set(FP, Some(value));
        self
    }

    pub(crate) fn get(&self, number: u8) -> Option<u64> {
        self.values
            .get(usize::from(number))
            .copied()
            .filter(|_| self.known >> number & 1 == 1)
    }

    pub(crate) fn set(&mut self, number: u8, value: Option<u64>) {
        self.values[usize::from(number)] = value.unwrap_or(0);
        self.known = self.known & !(1 << number) | u32::from(value.is_some()) << number;
    }
}

/// The call that comes before a return address.
#[derive(Clone, Copy, PartialEq)]
pub enum Call {
    /// To this address.
    Direct(u64),
    /// Through a pointer or a stub, so to any address.
    Indirect,
}

/// Gives the bytes from an address to the end of its segment.
pub trait Code<'a>: Fn(u64) -> &'a [u8] {}
impl<'a, T: Fn(u64) -> &'a [u8]> Code<'a> for T {}

fn instructions<'a>(code: &impl Code<'a>, address: u64) -> impl Iterator<Item = Instruction> {
    Decoder::with_ip(64, code(address), address, DecoderOptions::NONE).into_iter()
}

fn number(register: Register) -> Option<u8> {
    GENERAL
        .iter()
        .position(|it| *it == register)
        .map(|it| it as u8)
}

fn kept(register: Register) -> Option<u8> {
    number(register).filter(|it| KEPT >> it & 1 != 0)
}

fn writes(instruction: &Instruction, register: Register) -> bool {
    instruction.op0_kind() == OpKind::Register
        && instruction.op0_register().full_register() == register
        && !matches!(
            instruction.mnemonic(),
            Mnemonic::Push | Mnemonic::Cmp | Mnemonic::Test
        )
}

/// How far an instruction moves the stack pointer, if that is a constant.
fn stack_change(instruction: &Instruction) -> Option<i64> {
    if !writes(instruction, Register::RSP) {
        return Some(instruction.stack_pointer_increment().into());
    }
    let constant = || instruction.try_immediate(1).ok().map(|it| it as i64);
    match instruction.mnemonic() {
        Mnemonic::Add => constant(),
        Mnemonic::Sub => Some(-constant()?),
        _ => None,
    }
}

pub fn call_before<'a>(code: &impl Code<'a>, address: u64) -> Option<Call> {
    let ends_here = |length: usize| {
        let call = instructions(code, address.checked_sub(length as u64)?).next()?;
        let is_call = call.is_call_near() || call.is_call_near_indirect();
        (is_call && call.len() == length).then_some(call)
    };
    let call = [5]
        .into_iter()
        .chain(2..=LONGEST_CALL)
        .find_map(ends_here)?;
    let target = call.near_branch_target();
    let mut start = instructions(code, target).filter(|it| it.mnemonic() != Mnemonic::Endbr64);
    let is_stub = start
        .next()
        .is_some_and(|it| it.mnemonic() == Mnemonic::Jmp);
    Some(if call.is_call_near() && !is_stub {
        Call::Direct(target)
    } else {
        Call::Indirect
    })
}

/// The least distance from the stack pointer up to the frame pointer, by a function's prologue.
pub fn prologue_bytes<'a>(code: &impl Code<'a>, function: u64, pc: u64) -> u64 {
    let sets_frame =
        |it: &Instruction| writes(it, Register::RBP) && it.op1_register() == Register::RSP;
    let prologue = instructions(code, function)
        .take_while(|it| it.ip() < pc)
        .skip_while(|it| !sets_frame(it))
        .take_while(|it| it.flow_control() == FlowControl::Next);
    let change: i64 = prologue.filter_map(|it| stack_change(&it)).sum();
    change.min(0).unsigned_abs()
}

/// The stack pointer along one way through a function.
#[derive(Clone)]
struct Way {
    address: u64,
    /// The register that it is known by, and its distance from that register's first value.
    base: u8,
    offset: i64,
    /// How high it has been. What is popped from below this was pushed on the way.
    highest: i64,
    /// A bit for each register that has been written to.
    changed: u16,
    saved: Vec<(u8, i64)>,
}

/// Derives the rule at `address` by following the code to a return, or to an address whose rule is `known`.
pub fn rule_from_code<'a>(
    code: &impl Code<'a>,
    address: u64,
    known: &BTreeMap<u64, Rule>,
) -> Option<Rule> {
    let first = Way {
        address,
        base: SP,
        offset: 0,
        highest: 0,
        changed: 0,
        saved: Vec::new(),
    };
    let (mut ways, mut seen) = (vec![first], std::collections::HashSet::new());
    while let Some(mut way) = ways.pop().filter(|_| seen.len() < SEARCH_STEPS) {
        let Some(instruction) = instructions(code, way.address).next() else {
            continue;
        };
        if !seen.insert(way.address) {
            continue;
        }
        if let Some(rule) = known.get(&way.address).filter(|it| way.has_kept(it)) {
            return Some(rule.clone());
        }
        way.address = instruction.next_ip();
        let jumped = |way: &Way| Way {
            address: instruction.near_branch_target(),
            ..way.clone()
        };
        let is_tail_call =
            instruction.is_jmp_near_indirect() && instruction.is_ip_rel_memory_operand();
        let leaves = is_tail_call || instruction.flow_control() == FlowControl::Return;
        match instruction.flow_control() {
            _ if leaves && way.offset >= way.highest => return Some(way.into_rule()),
            FlowControl::UnconditionalBranch => ways.push(jumped(&way)),
            FlowControl::ConditionalBranch => ways.extend([jumped(&way), way]),
            FlowControl::Call | FlowControl::IndirectCall => ways.push(way),
            FlowControl::Next => ways.extend(way.apply(&instruction)),
            _ => {}
        }
    }
    None
}

impl Way {
    /// Whether all that the rule builds on is as it was at the start.
    fn has_kept(&self, rule: &Rule) -> bool {
        (self.base, self.offset, self.highest) == (SP, 0, 0)
            && self.saved.is_empty()
            && rule.base().is_some_and(|it| self.changed >> it & 1 == 0)
    }

    /// `None` if the stack pointer can no longer be followed.
    fn apply(mut self, instruction: &Instruction) -> Option<Self> {
        let is_leave = instruction.mnemonic() == Mnemonic::Leave;
        let from_frame = match instruction.mnemonic() {
            _ if is_leave => Some((FP, 0)),
            _ if !writes(instruction, Register::RSP) => None,
            Mnemonic::Mov => kept(instruction.op1_register()).zip(Some(0)),
            Mnemonic::Lea => kept(instruction.memory_base())
                .zip(Some(instruction.memory_displacement64() as i64)),
            _ => None,
        };
        if let Some((base, offset)) = from_frame {
            (self.changed >> base & 1 == 0).then_some(())?;
            (self.base, self.offset, self.highest) = (base, offset, offset);
            self.saved.clear();
        }
        let popped = match instruction.mnemonic() {
            Mnemonic::Pop => number(instruction.op0_register()),
            _ => is_leave.then_some(FP),
        };
        self.saved.extend(
            popped
                .filter(|_| self.offset >= self.highest)
                .zip(Some(self.offset)),
        );
        self.offset += match from_frame {
            Some(_) => 8 * i64::from(is_leave),
            None => stack_change(instruction)?,
        };
        self.highest = self.highest.max(self.offset);
        let target = instruction.op0_register().full_register();
        let written = kept(target).filter(|_| writes(instruction, target));
        // Go and hand-written code reload registers, and do not pop them.
        let loaded = instruction.memory_displacement64() as i64 + self.offset;
        if let Some(register) = written
            && instruction.mnemonic() == Mnemonic::Mov
            && instruction.memory_base() == Register::RSP
            && loaded >= self.highest
        {
            self.saved.retain(|it| it.0 != register);
            self.saved.push((register, loaded));
        }
        self.changed |= written.map_or(0, |it| 1 << it);
        Some(self)
    }

    fn into_rule(self) -> Rule {
        let frame = self.offset + 8;
        let saved = self.saved.into_iter().chain([(PC, self.offset)]);
        let saved = saved.map(|(register, offset)| (register, Source::SavedAt(offset - frame)));
        Rule::new(Source::Register(self.base, frame), saved.collect(), false)
    }
}

/// The rule for a function that has set up a frame pointer.
pub fn frame_pointer_rule() -> Rule {
    let saved = [(FP, Source::SavedAt(-16)), (PC, Source::SavedAt(-8))];
    Rule::new(Source::Register(FP, 16), saved.into(), false)
}
