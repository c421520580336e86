//! The agent's `vfork`, which keeps the child from recording into its parent's ring.

use core::arch::naked_asm;
use core::mem::offset_of;

use crate::core::errno;
use crate::core::thread_state::Thread;

/// The child runs on the parent's memory, thread state included, so the thread is paused until
/// the parent resumes. What the parent needs waits in registers, which the child cannot change.
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn vfork() {
    naked_asm!(
        ".cfi_startproc",
        "pop rdi",
        ".cfi_adjust_cfa_offset -8",
        ".cfi_register rip, rdi",
        "mov rsi, [rip + kymo_thread@GOTTPOFF]",
        "mov r8, fs:[rsi + {paused}]",
        "mov qword ptr fs:[rsi + {paused}], 1",
        "mov qword ptr fs:[rsi + {fast}], 0",
        "mov eax, {number}",
        "syscall",
        "test eax, eax",
        "jnz 2f",
        // A `ret` here would use up the parent's entry on a shadow stack.
        "jmp rdi",
        "2: mov fs:[rsi + {paused}], r8",
        "push rdi",
        ".cfi_adjust_cfa_offset 8",
        ".cfi_rel_offset rip, 0",
        "mov edi, eax",
        "jmp {result}",
        ".cfi_endproc",
        paused = const offset_of!(Thread, paused),
        fast = const offset_of!(Thread, fast),
        number = const libc::SYS_vfork,
        result = sym vfork_result,
    )
}

extern "C" fn vfork_result(result: i32) -> i32 {
    if result < 0 {
        errno::fail(-result)
    } else {
        result
    }
}
