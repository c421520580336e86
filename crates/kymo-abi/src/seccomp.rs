//! Predicts what a seccomp filter does with a system call, by running its classic BPF program.

/// The kernel's `struct sock_filter`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Instruction {
    /// The operation.
    pub code: u16,
    /// How many instructions a jump skips if its condition holds.
    pub skip_if_true: u8,
    /// How many it skips otherwise.
    pub skip_if_false: u8,
    /// The operand.
    pub constant: u32,
}

/// The kernel's `struct seccomp_data`, which is what a filter sees.
pub struct SystemCall {
    /// Its number on x86-64.
    pub number: u32,
    /// The address from which it is made.
    pub instruction_pointer: u64,
    /// Its six arguments.
    pub arguments: [u64; 6],
}

const ARCHITECTURE_X86_64: u32 = 0xc000_003e;
const DATA_BYTES: u32 = 64;
const ACTION_BITS: u32 = 0xffff_0000;
const ALLOW: u32 = 0x7fff_0000;
const LOG: u32 = 0x7ffc_0000;
const FAIL_WITH_ERRNO: u32 = 0x0005_0000;

impl SystemCall {
    fn word_at(&self, offset: u32) -> Option<u32> {
        let wide = match offset / 8 {
            0 => u64::from(self.number) | u64::from(ARCHITECTURE_X86_64) << 32,
            1 => self.instruction_pointer,
            index => *self.arguments.get(index as usize - 2)?,
        };
        Some((wide >> (8 * (offset & 4))) as u32)
    }
}

/// Whether `filter` lets the call run or merely fail. Any other verdict kills the program, sends it
/// a signal, or tells its supervisor.
pub fn is_harmless(filter: &[Instruction], call: &SystemCall) -> bool {
    let action = verdict(filter, call).map(|verdict| verdict & ACTION_BITS);
    matches!(action, Some(ALLOW | LOG | FAIL_WITH_ERRNO))
}

/// Returns `None` for a filter that the kernel would not accept. Jumps only go forward, so the loop ends.
fn verdict(filter: &[Instruction], call: &SystemCall) -> Option<u32> {
    let (mut accumulator, mut index, mut memory) = (0u32, 0u32, [0u32; 16]);
    let mut next = 0;
    loop {
        let Instruction {
            code,
            skip_if_true,
            skip_if_false,
            constant,
        } = *filter.get(next)?;
        next += 1;
        let (class, operation) = (code & 0x07, code & 0xf0);
        let operand = if code & 0x08 == 0 { constant } else { index };
        match (code, class) {
            // Loads and stores.
            (0x20, _) => accumulator = call.word_at(constant)?,
            (0x00, _) => accumulator = constant,
            (0x01, _) => index = constant,
            (0x80, _) => accumulator = DATA_BYTES,
            (0x81, _) => index = DATA_BYTES,
            (0x60, _) => accumulator = *memory.get(constant as usize)?,
            (0x61, _) => index = *memory.get(constant as usize)?,
            (0x02, _) => *memory.get_mut(constant as usize)? = accumulator,
            (0x03, _) => *memory.get_mut(constant as usize)? = index,
            (0x07, _) => index = accumulator,
            (0x87, _) => accumulator = index,
            // Returns.
            (0x06, _) => return Some(constant),
            (0x16, _) => return Some(accumulator),
            // Jumps.
            (0x05, _) => next += constant as usize,
            (_, 0x05) => {
                let holds = compare(operation, accumulator, operand)?;
                next += usize::from(if holds { skip_if_true } else { skip_if_false });
            }
            (_, 0x04) => accumulator = compute(operation, accumulator, operand)?,
            _ => return None,
        }
    }
}

fn compare(operation: u16, left: u32, right: u32) -> Option<bool> {
    match operation {
        0x10 => Some(left == right),
        0x20 => Some(left > right),
        0x30 => Some(left >= right),
        0x40 => Some(left & right != 0),
        _ => None,
    }
}

fn compute(operation: u16, left: u32, right: u32) -> Option<u32> {
    match operation {
        0x00 => Some(left.wrapping_add(right)),
        0x10 => Some(left.wrapping_sub(right)),
        0x20 => Some(left.wrapping_mul(right)),
        0x30 => left.checked_div(right),
        0x40 => Some(left | right),
        0x50 => Some(left & right),
        0x60 => Some(left.wrapping_shl(right)),
        0x70 => Some(left.wrapping_shr(right)),
        0x80 => Some(left.wrapping_neg()),
        0xa0 => Some(left ^ right),
        _ => None,
    }
}

/// How many filters a thread has, from its `status` file in `/proc`. Before Linux 5.9 that shows
/// only whether it has any.
pub fn filter_count(status: &[u8]) -> Option<usize> {
    let field = |key: &[u8]| {
        let mut lines = status.split(|byte| *byte == b'\n');
        let digits = lines.find_map(|line| line.strip_prefix(key))?.trim_ascii();
        str::from_utf8(digits).ok()?.parse::<usize>().ok()
    };
    field(b"Seccomp_filters:").or_else(|| Some(field(b"Seccomp:")?.min(1)))
}

#[cfg(test)]
mod tests {
    use super::*;

    const KILL_PROCESS: u32 = 0x8000_0000;
    const TRAP: u32 = 0x0003_0000;

    fn step(code: u16, constant: u32, skip_if_false: u8) -> Instruction {
        Instruction {
            code,
            skip_if_true: 0,
            skip_if_false,
            constant,
        }
    }

    fn call(number: u32, first_argument: u64) -> SystemCall {
        SystemCall {
            number,
            instruction_pointer: 0,
            arguments: [first_argument, 0, 0, 0, 0, 0],
        }
    }

    #[test]
    fn only_a_call_that_runs_or_fails_is_harmless() {
        for (action, expected) in [
            (ALLOW, true),
            (FAIL_WITH_ERRNO | 1, true),
            (TRAP, false),
            (KILL_PROCESS, false),
        ] {
            assert_eq!(
                is_harmless(&[step(0x06, action, 0)], &call(41, 0)),
                expected
            );
        }
        assert!(!is_harmless(&[], &call(41, 0)));
    }

    #[test]
    fn a_filter_sees_the_architecture_the_number_and_each_half_of_an_argument() {
        let filter = [
            step(0x20, 4, 0),
            step(0x15, ARCHITECTURE_X86_64, 6),
            step(0x20, 0, 0),
            step(0x15, 41, 4),
            step(0x20, 20, 0),
            step(0x54, 0xff, 0),
            step(0x15, 2, 1),
            step(0x06, KILL_PROCESS, 0),
            step(0x06, ALLOW, 0),
        ];
        assert!(!is_harmless(&filter, &call(41, 0x102 << 32)));
        assert!(is_harmless(&filter, &call(41, 2)));
        assert!(is_harmless(&filter, &call(42, 2 << 32)));
    }

    #[test]
    fn filters_are_counted_on_old_and_new_kernels() {
        assert_eq!(
            filter_count(b"Name:\tsh\nSeccomp:\t2\nSeccomp_filters:\t3\n"),
            Some(3)
        );
        assert_eq!(filter_count(b"Seccomp:\t2\n"), Some(1));
        assert_eq!(filter_count(b"Name:\tsh\n"), None);
    }
}
