//! Appends whole records to the thread's ring, as a restartable sequence like the probe's.

use core::arch::asm;
use core::mem::offset_of;

use kymo_abi::record::Record;
use kymo_abi::shared::RingControl;

use super::{RSEQ_SIGNATURE, thread};
use crate::ring::Writer;

/// False if the slow path must do it. There is at least one record.
#[inline(always)]
pub fn try_append(records: &[Record]) -> bool {
    let refused: usize;
    let Some(found) = thread().fast.get() else { return false };
    // SAFETY: the copy stays below the writer's limit, which lies inside the ring. The last store
    // commits it; before that, the kernel restarts an interrupted sequence.
    unsafe {
        asm!(
            "2: mov {refused:e}, 1",
            "mov {a}, [{writer} + {critical_section}]",
            "test {a}, {a}",
            "jz 4f",
            "lea {b}, [rip + 9f]",
            "mov [{a}], {b}",
            "3: mov {control}, [{writer} + {control_field}]",
            "test {control}, {control}",
            "jz 4f",
            "mov {a}, [{control} + {head}]",
            "lea {b}, [{a} + {bytes}]",
            "mov {left}, [{writer} + {negated_limit}]",
            "add {left}, {b}",
            "test {left}, {left}",
            "jg 4f",
            "add {a}, [{writer} + {origin}]",
            "mov {left}, {bytes}",
            "5: mov {word}, [{from} + {left} - 8]",
            "mov [{a} + {left} - 8], {word}",
            "sub {left}, 8",
            "jnz 5b",
            "xor {refused:e}, {refused:e}",
            "mov [{control} + {head}], {b}",
            "4: jmp 8f",
            ".long {signature}",
            "7: jmp 2b",
            "8:",
            ".pushsection .data.rel.ro, \"aw\"",
            ".balign 32",
            "9: .quad 0, 3b, 4b - 3b, 7b",
            ".popsection",
            writer = in(reg) found, from = in(reg) records.as_ptr(), bytes = in(reg) size_of_val(records),
            refused = out(reg) refused, a = out(reg) _, b = out(reg) _, control = out(reg) _,
            left = out(reg) _, word = out(reg) _,
            critical_section = const offset_of!(Writer, critical_section),
            control_field = const offset_of!(Writer, control),
            negated_limit = const offset_of!(Writer, negated_limit),
            origin = const offset_of!(Writer, origin),
            head = const offset_of!(RingControl, head),
            signature = const RSEQ_SIGNATURE,
            options(nostack),
        );
    }
    refused == 0
}
