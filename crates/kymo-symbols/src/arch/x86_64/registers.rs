//! The register values that the unwinder carries from one stack frame to the next.

/// DWARF's number for the frame pointer, `rbp`.
pub const FP: u8 = 6;
/// DWARF's number for the stack pointer, `rsp`.
pub const SP: u8 = 7;
/// DWARF's number for the program counter, `rip`.
pub const PC: u8 = 16;

/// The registers of one frame, by DWARF's numbers. Some may be unknown.
#[derive(Clone, Copy, Default)]
pub struct Registers {
    values: [u64; Self::COUNT],
    /// Bit `n` is set if register `n` is known.
    known: u32,
}

impl Registers {
    /// The number of registers: the sixteen general ones, and then the program counter.
    pub const COUNT: usize = 17;

    /// Makes a set in which every register is known.
    #[inline]
    pub fn all(values: [u64; Self::COUNT]) -> Self {
        Self {
            values,
            known: u32::MAX,
        }
    }

    /// Makes a set in which only the program counter and the stack pointer are known.
    pub fn at(pc: u64, sp: u64) -> Self {
        let mut registers = Self::default();
        registers.set(PC, Some(pc));
        registers.set(SP, Some(sp));
        registers
    }

    /// The program counter, or zero if it is unknown.
    #[inline]
    pub fn pc(&self) -> u64 {
        self.get(PC).unwrap_or(0)
    }

    /// The stack pointer, or zero if it is unknown.
    #[inline]
    pub fn sp(&self) -> u64 {
        self.get(SP).unwrap_or(0)
    }

    /// The frame pointer, if it is known.
    #[inline]
    pub fn fp(&self) -> Option<u64> {
        self.get(FP)
    }

    /// Returns these registers with the frame pointer set to `value`.
    pub fn with_fp(mut self, value: u64) -> Self {
        self.set(FP, Some(value));
        self
    }

    #[inline]
    pub(crate) fn get(&self, number: u8) -> Option<u64> {
        let value = *self.values.get(usize::from(number))?;
        (self.known & (1 << number) != 0).then_some(value)
    }

    /// Sets a register, or makes it unknown. `number` must be below [`Self::COUNT`].
    #[inline]
    pub(crate) fn set(&mut self, number: u8, value: Option<u64>) {
        self.values[usize::from(number)] = value.unwrap_or(0);
        self.known &= !(1 << number);
        self.known |= u32::from(value.is_some()) << number;
    }
}
