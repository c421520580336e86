//! The probe: writes one record and changes nothing that the program can see.
//!
//! It keeps every register, the flags and the red zone. The fast path is a restartable sequence:
//! if a signal or the scheduler interrupts it before its last store, the kernel sends it back to
//! the start. A signal handler may therefore record, fork or never return.
//!
//! ```text
//! rsp + 184   the traced code's stack pointer
//! rsp + 56    its red zone (for `probe_at`: the stack pointer to record)
//! rsp + 48    the site, pushed by the trampoline
//! rsp + 40    the return address
//! rsp + 0     rdi, rsi, rdx, rcx, rax
//! ```

use core::arch::naked_asm;
use core::mem::offset_of;

use kymo_abi::shared::RingControl;

use super::rseq::RSEQ_SIGNATURE;
use crate::core::ring::Writer;
use crate::core::thread::slow_path;
use crate::core::thread_state::Thread;

/// x87, SSE, AVX and AVX-512: all that Rust code or libc's `memcpy` may change.
const XSAVE_MASK: u32 = 0xe7;
const XSAVE_BYTES: usize = 2688;
/// More than the slow path needs. It is touched first, so that an overflow faults before any
/// state has changed.
const SLOW_PATH_STACK: usize = 1536;

macro_rules! probe {
    ($(#[$doc:meta])* $name:ident, $load_stack_pointer:literal) => {
        $(#[$doc])*
        #[unsafe(naked)]
        pub unsafe extern "C" fn $name() {
            naked_asm!(
                ".cfi_startproc",
                ".irp register, rax, rcx, rdx, rsi, rdi",
                "push \\register",
                ".cfi_adjust_cfa_offset 8",
                ".cfi_rel_offset \\register, 0",
                ".endr",
                // `jrcxz` and `lea` test and add without touching the flags.
                "2: mov rsi, [rip + kymo_thread@GOTTPOFF]",
                "mov rcx, fs:[rsi + {fast}]",
                "jrcxz 6f",
                "mov rsi, rcx",
                "mov rcx, [rsi + {critical_section}]",
                "jrcxz 6f",
                "lea rax, [rip + 9f]",
                "mov [rcx], rax",
                "3: mov rcx, [rsi + {control}]",
                "jrcxz 6f",
                "mov rdi, [rcx + {head}]",
                "mov rcx, [rsi + {negated_limit}]",
                "lea rcx, [rcx + rdi]",
                "jrcxz 6f",
                "mov rcx, [rsi + {origin}]",
                $load_stack_pointer,
                "mov [rcx + rdi], rax",
                // Each store overwrites the unwanted top of the one before.
                "rdtsc",
                "mov [rcx + rdi + 6], eax",
                "mov [rcx + rdi + 10], edx",
                "mov eax, [rsp + 48]",
                "mov [rcx + rdi + 12], eax",
                "mov rcx, [rsi + {control}]",
                "lea rdi, [rdi + 16]",
                "mov [rcx + {head}], rdi",
                "4:",
                ".cfi_remember_state",
                ".irp register, rdi, rsi, rdx, rcx, rax",
                "pop \\register",
                ".cfi_adjust_cfa_offset -8",
                ".cfi_restore \\register",
                ".endr",
                "ret",
                ".cfi_restore_state",

                "6: mov edi, [rsp + 48]",
                $load_stack_pointer,
                "mov rsi, rax",
                "call {detour}",
                "jmp 4b",

                ".long {signature}",
                "7: jmp 2b",
                ".cfi_endproc",

                // The kernel's `struct rseq_cs`: version and flags, start, length, abort handler.
                ".pushsection .data.rel.ro, \"aw\"",
                ".balign 32",
                "9: .quad 0, 3b, 4b - 3b, 7b",
                ".popsection",
                fast = const offset_of!(Thread, fast),
                critical_section = const offset_of!(Writer, critical_section),
                control = const offset_of!(Writer, control),
                negated_limit = const offset_of!(Writer, negated_limit),
                origin = const offset_of!(Writer, origin),
                head = const offset_of!(RingControl, head),
                signature = const RSEQ_SIGNATURE,
                detour = sym detour,
            )
        }
    };
}

probe! {
    /// What trampolines call, after stepping over the red zone and pushing the site.
    probe, "lea rax, [rsp + 184]"
}
probe! {
    /// The same for a stack pointer that was pushed before the site.
    probe_at, "mov rax, [rsp + 56]"
}

/// Records `site` at a stack pointer other than the caller's.
pub fn record_at(site: u32, stack_pointer: u64) {
    #[unsafe(naked)]
    unsafe extern "C" fn push_and_probe(site: u32, stack_pointer: u64) {
        naked_asm!(
            ".cfi_startproc",
            "push rsi",
            ".cfi_adjust_cfa_offset 8",
            "push rdi",
            ".cfi_adjust_cfa_offset 8",
            "call {probe_at}",
            "add rsp, 16",
            ".cfi_adjust_cfa_offset -16",
            "ret",
            ".cfi_endproc",
            probe_at = sym probe_at,
        )
    }
    // SAFETY: it lays out the stack as `probe_at` expects, and keeps the C calling convention.
    unsafe { push_and_probe(site, stack_pointer) }
}

/// The way from the probe to `slow_path(edi, rsi)`. It may change only what the probe has saved.
///
/// A paused thread, and one that is dropping events, return from here at once: a dead recorder
/// must not cost the program two system calls an event.
#[unsafe(naked)]
unsafe extern "C" fn detour() {
    naked_asm!(
        ".cfi_startproc",
        "pushfq",
        ".cfi_adjust_cfa_offset 8",
        "mov rax, [rip + kymo_thread@GOTTPOFF]",
        "cmp qword ptr fs:[rax + {paused}], 0",
        "jne 3f",
        "mov rax, fs:[rax + {fast}]",
        "test rax, rax",
        "jz 2f",
        "mov rcx, [rax + {dropping}]",
        "jrcxz 2f",
        "mov rdx, [rcx + {tail}]",
        "cmp rdx, [rax + {stuck_tail}]",
        "jne 2f",
        "lock inc qword ptr [rcx + {lost}]",
        "jmp 3f",

        "2:",
        ".irp register, r8, r9, r10, r11, rbx",
        "push \\register",
        ".cfi_adjust_cfa_offset 8",
        ".cfi_rel_offset \\register, 0",
        ".endr",
        "mov rbx, rsp",
        ".cfi_def_cfa_register rbx",
        "sub rsp, {xsave_bytes}",
        "and rsp, -64",
        "cld",
        // XRSTOR faults unless the rest of the 64-byte header is zero.
        "xor edx, edx",
        ".irp offset, 512, 520, 528, 536, 544, 552, 560, 568",
        "mov [rsp + \\offset], rdx",
        ".endr",
        "mov eax, [rsp - {slow_path_stack}]",
        "mov eax, {xsave_mask}",
        "xsave64 [rsp]",
        "call {slow_path}",
        "xor edx, edx",
        "mov eax, {xsave_mask}",
        "xrstor64 [rsp]",
        "mov rsp, rbx",
        ".cfi_def_cfa_register rsp",
        ".irp register, rbx, r11, r10, r9, r8",
        "pop \\register",
        ".cfi_adjust_cfa_offset -8",
        ".cfi_restore \\register",
        ".endr",

        "3: popfq",
        ".cfi_adjust_cfa_offset -8",
        "ret",
        ".cfi_endproc",
        paused = const offset_of!(Thread, paused),
        fast = const offset_of!(Thread, fast),
        dropping = const offset_of!(Writer, dropping),
        stuck_tail = const offset_of!(Writer, stuck_tail),
        tail = const offset_of!(RingControl, tail),
        lost = const offset_of!(RingControl, lost),
        xsave_bytes = const XSAVE_BYTES,
        xsave_mask = const XSAVE_MASK,
        slow_path_stack = const SLOW_PATH_STACK,
        slow_path = sym slow_path,
    )
}
