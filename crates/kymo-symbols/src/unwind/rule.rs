//! One step of stack unwinding: from the registers of a frame to those of its caller.
//!
//! A rule first finds the frame's CFA (canonical frame address), which is the caller's stack
//! pointer. Saved registers and the return address then lie at offsets from the CFA. The sampler
//! caches a rule for each address, and applies one for every frame of every sample.

use gimli::{EndianSlice, EvaluationResult, LittleEndian, Location, Value};

use crate::arch::{self, InferredFrame, PC, Registers, SP};

/// A bound on the steps of a DWARF expression, since a damaged one may loop.
const MAX_EXPRESSION_STEPS: u32 = 200;

/// The memory of a thread whose stack is unwound.
pub trait StackMemory {
    /// The word at `address`, if it is known.
    fn word(&mut self, address: u64) -> Option<u64>;
}

/// How to find one value: the CFA, or a register of the caller.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ValueRule {
    /// The value cannot be recovered.
    Unknown,
    /// The value is a register of this frame, plus `offset`.
    Register { register: u8, offset: i64 },
    /// The value is in memory, at the CFA plus this offset.
    SavedAtCfa(i64),
    /// The value is the CFA plus this offset.
    Cfa(i64),
    /// The value is in memory, at the address that this DWARF expression gives.
    SavedAtExpression(Box<[u8]>),
    /// The value is the result of this DWARF expression.
    Expression(Box<[u8]>),
}

/// How to find one register of the caller.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct RegisterRule {
    /// DWARF's number for the register.
    pub register: u8,
    pub value: ValueRule,
}

impl RegisterRule {
    /// The rule for a register that is saved on the stack, at the CFA plus `offset`.
    pub fn saved_at(register: u8, offset: i64) -> Self {
        let value = ValueRule::SavedAtCfa(offset);
        Self { register, value }
    }
}

/// How to find the caller's registers, at one instruction.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct UnwindRule {
    pub(crate) cfa: ValueRule,
    /// The registers that differ in the caller. The others keep their values.
    pub(crate) registers: Box<[RegisterRule]>,
    pub(crate) is_interruption: bool,
}

impl UnwindRule {
    /// The rule for code that keeps a frame pointer.
    pub fn by_frame_pointer() -> Self {
        Self::from_inferred(&arch::frame_pointer_frame())
    }

    /// The rule for code that saves no register, and has put `words` on the stack.
    pub fn of_stub(words: i64) -> Self {
        Self::from_inferred(&arch::stub_frame(words))
    }

    pub(crate) fn from_inferred(frame: &InferredFrame) -> Self {
        let saved = frame.saved.iter();
        Self {
            cfa: ValueRule::Register {
                register: frame.base,
                offset: frame.cfa_offset,
            },
            registers: saved
                .map(|slot| RegisterRule::saved_at(slot.register, slot.offset))
                .collect(),
            is_interruption: false,
        }
    }

    /// Whether the stack holds more than the return address, as it never does at a function's start.
    pub(crate) fn has_frame(&self) -> bool {
        match self.cfa {
            ValueRule::Register { register, offset } => register != SP || offset != 8,
            _ => false,
        }
    }

    /// Whether the code has no caller, as at the start of a thread.
    pub fn is_outermost(&self) -> bool {
        self.registers
            .iter()
            .all(|rule| rule.register != PC || rule.value == ValueRule::Unknown)
    }

    /// Whether the next frame was interrupted, as by a signal. Its program counter is then the
    /// instruction to run next, and not a return address.
    #[inline]
    pub fn is_interruption(&self) -> bool {
        self.is_interruption
    }

    /// Returns the caller's registers, unless its program counter or stack pointer cannot be found.
    #[inline]
    pub fn caller(
        &self,
        registers: &Registers,
        memory: &mut impl StackMemory,
    ) -> Option<Registers> {
        let mut caller = *registers;
        self.find_caller(registers, &mut caller, memory)
            .then_some(caller)
    }

    /// Writes the caller's registers to `caller`, and says whether its program counter and stack
    /// pointer were found. Copies from [`Self::caller`] would take half of a deep stack's time.
    #[inline]
    pub fn find_caller(
        &self,
        registers: &Registers,
        caller: &mut Registers,
        memory: &mut impl StackMemory,
    ) -> bool {
        let Some(cfa) = self.cfa.evaluate(None, registers, memory) else {
            return false;
        };
        *caller = *registers;
        caller.set(SP, Some(cfa));
        for RegisterRule { register, value } in &self.registers {
            // An epilogue's tables still name slots that it has popped. Those lie below the stack
            // pointer, where no sample reaches, and the register has the caller's value again.
            let is_restored = matches!(value, ValueRule::SavedAtCfa(offset)
                if *register != PC && cfa.wrapping_add_signed(*offset) < registers.sp());
            if !is_restored {
                caller.set(*register, value.evaluate(Some(cfa), registers, memory));
            }
        }
        caller.get(PC).is_some() && caller.get(SP).is_some()
    }
}

impl ValueRule {
    /// Finds the value. `cfa` is `None` while the CFA itself is being found.
    #[inline(always)]
    fn evaluate(
        &self,
        cfa: Option<u64>,
        registers: &Registers,
        memory: &mut impl StackMemory,
    ) -> Option<u64> {
        match self {
            Self::Unknown => None,
            Self::Register { register, offset } => {
                Some(registers.get(*register)?.wrapping_add_signed(*offset))
            }
            Self::SavedAtCfa(offset) => memory.word(cfa?.wrapping_add_signed(*offset)),
            Self::Cfa(offset) => Some(cfa?.wrapping_add_signed(*offset)),
            Self::SavedAtExpression(expression) => {
                let address = evaluate_expression(expression, cfa, registers, memory)?;
                memory.word(address)
            }
            Self::Expression(expression) => evaluate_expression(expression, cfa, registers, memory),
        }
    }
}

/// Runs a DWARF expression, whose stack starts with `cfa` if that is known.
#[cold]
fn evaluate_expression(
    expression: &[u8],
    cfa: Option<u64>,
    registers: &Registers,
    memory: &mut impl StackMemory,
) -> Option<u64> {
    let encoding = gimli::Encoding {
        address_size: 8,
        format: gimli::Format::Dwarf32,
        version: 4,
    };
    let mut machine = gimli::Evaluation::new(EndianSlice::new(expression, LittleEndian), encoding);
    machine.set_max_iterations(MAX_EXPRESSION_STEPS);
    if let Some(cfa) = cfa {
        machine.set_initial_value(cfa);
    }
    let mut state = machine.evaluate();
    loop {
        state = match state.ok()? {
            EvaluationResult::Complete => break,
            EvaluationResult::RequiresMemory {
                address, size: 8, ..
            } => machine.resume_with_memory(Value::Generic(memory.word(address)?)),
            EvaluationResult::RequiresRegister { register, .. } => {
                let value = registers.get(register.0.try_into().ok()?)?;
                machine.resume_with_register(Value::Generic(value))
            }
            _ => return None,
        };
    }
    match machine.as_result().first()?.location {
        Location::Address { address } => Some(address),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::{StackMemory, UnwindRule};
    use crate::arch::Registers;
    use crate::elf_contents::{Backing, ElfContents};
    use crate::test_elf::{EH_FRAME, TEXT, TestElf};
    use crate::unwind::lookup::FrameTable;

    const STACK: u64 = 0x7000;

    /// A sample's copy of a stack, from [`STACK`] upwards.
    struct Stack<'a>(&'a [u64]);

    impl StackMemory for Stack<'_> {
        fn word(&mut self, address: u64) -> Option<u64> {
            self.0
                .get(address.checked_sub(STACK)? as usize / 8)
                .copied()
        }
    }

    /// The rule at `offset` in a function that has these call frame instructions.
    fn rule_at(offset: u64, instructions: &[u8]) -> UnwindRule {
        let elf = TestElf::new(&[0x90; 16]).unwind_entry(TEXT, 16, instructions);
        let contents = ElfContents::new(Backing::InMemory(elf.build()));
        let table = FrameTable::from_eh_frame(EH_FRAME, contents.bytes_from(EH_FRAME));
        table.look_up(&contents, TEXT + offset).unwrap().1
    }

    /// Unwinds one frame, and describes the caller.
    fn step(rule: &UnwindRule, fp: Option<u64>, stack: &[u64]) -> Option<String> {
        let mut registers = Registers::at(TEXT, STACK);
        if let Some(fp) = fp {
            registers = registers.with_fp(fp);
        }
        let caller = rule.caller(&registers, &mut Stack(stack))?;
        let (pc, sp, fp) = (caller.pc(), caller.sp(), caller.fp());
        Some(format!("pc {pc:x}, sp {sp:x}, fp {fp:x?}"))
    }

    const PROLOGUE: [u8; 12] = [
        0x41, 0x0e, 16, 0x86, 2, // 1: after `push rbp`, CFA = rsp + 16, rbp at CFA - 16
        0x43, 0x0d, 6, // 4: after `mov rbp, rsp`, CFA = rbp + 16
        0x48, 0x0c, 7, 8, // 12: after `leave`, CFA = rsp + 8
    ];

    #[test]
    fn at_a_function_s_start_the_return_address_is_on_top() {
        let rule = rule_at(0, &PROLOGUE);
        let caller = step(&rule, None, &[0xca11]);
        assert_eq!(caller.unwrap(), "pc ca11, sp 7008, fp None");
        assert!(!rule.has_frame() && !rule.is_outermost());
    }

    #[test]
    fn a_pushed_register_is_restored() {
        let caller = step(&rule_at(1, &PROLOGUE), None, &[0xf00, 0xca11]);
        assert_eq!(caller.unwrap(), "pc ca11, sp 7010, fp Some(f00)");
    }

    #[test]
    fn a_frame_that_is_found_by_rbp_needs_that_register() {
        let stack = [0, 0, 0xf00, 0xca11];
        for rule in [rule_at(4, &PROLOGUE), UnwindRule::by_frame_pointer()] {
            let caller = step(&rule, Some(STACK + 16), &stack);
            assert_eq!(caller.unwrap(), "pc ca11, sp 7020, fp Some(f00)");
            assert_eq!(step(&rule, None, &stack), None);
        }
    }

    #[test]
    fn a_register_that_the_epilogue_has_popped_keeps_its_value() {
        let caller = step(&rule_at(12, &PROLOGUE), Some(0xf00), &[0xca11]);
        assert_eq!(caller.unwrap(), "pc ca11, sp 7008, fp Some(f00)");
    }

    #[test]
    fn a_return_address_beyond_the_copied_stack_ends_the_walk() {
        assert_eq!(step(&rule_at(1, &PROLOGUE), None, &[0xf00]), None);
    }

    #[test]
    fn an_undefined_return_address_marks_the_outermost_frame() {
        let undefined_rip = [0x07, 16];
        assert!(rule_at(0, &undefined_rip).is_outermost());
    }

    #[test]
    fn an_expression_can_load_the_cfa_from_the_stack() {
        let cfa_at_rsp_plus_8 = [0x0f, 3, 0x77, 8, 0x06];
        let stack = [0, STACK + 32, 0, 0xca11];
        let caller = step(&rule_at(0, &cfa_at_rsp_plus_8), None, &stack);
        assert_eq!(caller.unwrap(), "pc ca11, sp 7020, fp None");
    }

    #[test]
    fn an_expression_that_loops_is_given_up() {
        let cfa_skips_to_itself = [0x0f, 3, 0x2f, 0xfd, 0xff];
        assert_eq!(step(&rule_at(0, &cfa_skips_to_itself), None, &[1]), None);
    }
}
