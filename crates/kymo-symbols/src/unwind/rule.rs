//! Steps from one frame to its caller's.

mod tables;

use gimli::{EndianSlice, EvaluationResult, LittleEndian, Location, Value};
pub(crate) use tables::Tables;

use crate::arch::{self, PC, Registers, SP};

const MAX_OPERATIONS: u32 = 200;

/// The memory of a thread whose stack is unwound.
pub trait Memory {
    /// The word at `address`, if it is known.
    fn word(&mut self, address: u64) -> Option<u64>;
}

/// Where a value of the caller's is found. Offsets count from the frame's canonical address.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Source {
    Unknown,
    /// A register, plus a number.
    Register(u8, i64),
    SavedAt(i64),
    Offset(i64),
    SavedAtResult(Box<[u8]>),
    /// Of a DWARF expression.
    Result(Box<[u8]>),
}

/// How to find the caller's registers, at one instruction.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Rule {
    frame: Source,
    /// Other registers keep their values.
    changed: Box<[(u8, Source)]>,
    is_interruption: bool,
}

impl Rule {
    pub(crate) fn new(frame: Source, changed: Box<[(u8, Source)]>, is_interruption: bool) -> Self {
        Self {
            frame,
            changed,
            is_interruption,
        }
    }

    /// The rule for code that keeps a frame pointer.
    pub fn by_frame_pointer() -> Self {
        arch::frame_pointer_rule()
    }

    /// The register that the frame is found by, if it is that simple.
    pub(crate) fn base(&self) -> Option<u8> {
        if let Source::Register(number, _) = self.frame {
            Some(number)
        } else {
            None
        }
    }

    /// Whether more than the return address is on the stack, as it never is where a function begins.
    pub(crate) fn has_frame(&self) -> bool {
        matches!(self.frame, Source::Register(..)) && self.frame != Source::Register(SP, 8)
    }

    /// Whether the code has no caller, as at the start of a thread.
    pub fn is_outermost(&self) -> bool {
        self.changed
            .iter()
            .all(|(register, source)| *register != PC || *source == Source::Unknown)
    }

    /// Whether the next frame was interrupted, so that its address is not a return address.
    pub fn is_interruption(&self) -> bool {
        self.is_interruption
    }

    /// The caller's registers. `None` if its program counter or stack pointer cannot be found.
    #[inline]
    pub fn caller(&self, registers: &Registers, memory: &mut impl Memory) -> Option<Registers> {
        let mut caller = *registers;
        self.find_caller(registers, &mut caller, memory)
            .then_some(caller)
    }

    /// The same in place, as copies of the registers would take half of a deep stack's time.
    #[inline]
    pub fn find_caller(
        &self,
        registers: &Registers,
        caller: &mut Registers,
        memory: &mut impl Memory,
    ) -> bool {
        let Some(frame) = self.frame.value(None, registers, memory) else {
            return false;
        };
        *caller = *registers;
        caller.set(SP, Some(frame));
        for (register, source) in &self.changed {
            // An epilogue's tables still name slots that it has popped, and that no sample holds.
            let is_restored = matches!(source, Source::SavedAt(offset)
                if *register != PC && frame.wrapping_add_signed(*offset) < registers.sp());
            if !is_restored {
                caller.set(*register, source.value(Some(frame), registers, memory));
            }
        }
        caller.get(PC).and(caller.get(SP)).is_some()
    }
}

impl Source {
    #[inline(always)]
    fn value(
        &self,
        frame: Option<u64>,
        registers: &Registers,
        memory: &mut impl Memory,
    ) -> Option<u64> {
        match self {
            Self::Unknown => None,
            Self::Register(number, add) => Some(registers.get(*number)?.wrapping_add_signed(*add)),
            Self::SavedAt(offset) => memory.word(frame?.wrapping_add_signed(*offset)),
            Self::Offset(offset) => Some(frame?.wrapping_add_signed(*offset)),
            Self::SavedAtResult(code) => {
                let address = evaluate(code, frame, registers, memory)?;
                memory.word(address)
            }
            Self::Result(code) => evaluate(code, frame, registers, memory),
        }
    }
}

#[cold]
fn evaluate(
    code: &[u8],
    frame: Option<u64>,
    registers: &Registers,
    memory: &mut impl Memory,
) -> Option<u64> {
    let encoding = gimli::Encoding {
        address_size: 8,
        format: gimli::Format::Dwarf32,
        version: 4,
    };
    let mut machine = gimli::Evaluation::new(EndianSlice::new(code, LittleEndian), encoding);
    machine.set_max_iterations(MAX_OPERATIONS);
    frame.inspect(|frame| machine.set_initial_value(*frame));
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
