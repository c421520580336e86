//! Appends whole records to the thread's ring, as a restartable sequence like the probe's.

use core::arch::asm;
use core::mem::offset_of;

use kymo_abi::record::RingRecord;
use kymo_abi::shared::RingControl;

use super::rseq::RSEQ_SIGNATURE;
use crate::core::ring::Writer;
use crate::core::thread_state::this_thread;

/// `$copy` stores the records at `{to}`, and may change `{spare}`. It is false if the slow path
/// must do it.
macro_rules! append {
    ($bytes:expr, [$($copy:literal),*], $($operands:tt)*) => {{
        let refused: usize;
        let Some(found) = this_thread().fast.get() else { return false };
        asm!(
            "2: mov {refused:e}, 1",
            "mov {to}, [{writer} + {critical_section}]",
            "test {to}, {to}",
            "jz 4f",
            "lea {end}, [rip + 9f]",
            "mov [{to}], {end}",
            "3: mov {control}, [{writer} + {control_field}]",
            "test {control}, {control}",
            "jz 4f",
            "mov {to}, [{control} + {head}]",
            "lea {end}, [{to} + {bytes}]",
            "mov {spare}, [{writer} + {negated_limit}]",
            "add {spare}, {end}",
            "test {spare}, {spare}",
            "jg 4f",
            "add {to}, [{writer} + {origin}]",
            $($copy,)*
            "xor {refused:e}, {refused:e}",
            "mov [{control} + {head}], {end}",
            "4: jmp 8f",
            ".long {signature}",
            "7: jmp 2b",
            "8:",
            ".pushsection .data.rel.ro, \"aw\"",
            ".balign 32",
            "9: .quad 0, 3b, 4b - 3b, 7b",
            ".popsection",
            writer = in(reg) found, bytes = in(reg) $bytes, refused = out(reg) refused,
            to = out(reg) _, end = out(reg) _, control = out(reg) _, spare = out(reg) _,
            critical_section = const offset_of!(Writer, critical_section),
            control_field = const offset_of!(Writer, control),
            negated_limit = const offset_of!(Writer, negated_limit),
            origin = const offset_of!(Writer, origin),
            head = const offset_of!(RingControl, head),
            signature = const RSEQ_SIGNATURE,
            $($operands)*,
            options(nostack),
        );
        refused == 0
    }};
}

/// False if the slow path must do it. There is at least one record.
#[inline(always)]
pub fn try_append(records: &[RingRecord]) -> bool {
    // SAFETY: the copy stays below the writer's limit, which lies inside the ring. The last store
    // commits it; before that, the kernel restarts an interrupted sequence.
    unsafe {
        append!(
            size_of_val(records),
            [
                "mov {spare}, {bytes}",
                "5: mov {word}, [{from} + {spare} - 8]",
                "mov [{to} + {spare} - 8], {word}",
                "sub {spare}, 8",
                "jnz 5b"
            ],
            from = in(reg) records.as_ptr(), word = out(reg) _
        )
    }
}

/// The same for one, from registers.
#[inline(always)]
pub fn try_append_one(RingRecord([a, b]): RingRecord) -> bool {
    // SAFETY: as in `try_append`.
    unsafe {
        append!(size_of::<RingRecord>(), ["mov [{to}], {a}", "mov [{to} + 8], {b}"], a = in(reg) a, b = in(reg) b)
    }
}

/// The same for one with a payload of four words.
#[inline(always)]
pub fn try_append_with(RingRecord([a, b]): RingRecord, [c, d, e, f]: [u64; 4]) -> bool {
    // SAFETY: as in `try_append`.
    unsafe {
        append!(
            size_of::<[RingRecord; 3]>(),
            [
                "mov [{to}], {a}", "mov [{to} + 8], {b}", "mov [{to} + 16], {c}",
                "mov [{to} + 24], {d}", "mov [{to} + 32], {e}", "mov [{to} + 40], {f}"
            ],
            a = in(reg) a, b = in(reg) b, c = in(reg) c, d = in(reg) d, e = in(reg) e, f = in(reg) f
        )
    }
}
