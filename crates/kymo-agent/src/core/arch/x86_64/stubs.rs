//! Hooks that Rust cannot express: they must leave no frame, or take variable arguments.

use core::arch::naked_asm;
use core::ffi::c_long;

use crate::core::errno;

/// Exports `$name`. It passes its arguments to `$observer`, and then jumps to the address
/// that this returns, with its own arguments and stack as they came.
macro_rules! observe_then_forward {
    ($name:ident, $observer:path) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            core::arch::naked_asm!(
                ".cfi_startproc",
                ".irp register, rdi, rsi, rdx, rcx, r8, r9, rax",
                "push \\register",
                ".cfi_adjust_cfa_offset 8",
                ".endr",
                "call {observer}",
                "mov r11, rax",
                ".irp register, rax, r9, r8, rcx, rdx, rsi, rdi",
                "pop \\register",
                ".cfi_adjust_cfa_offset -8",
                ".endr",
                "jmp r11",
                ".cfi_endproc",
                observer = sym $observer,
            )
        }
    };
}
pub(crate) use observe_then_forward;

/// Exports `$name` in the place of libc's `syscall`. `seccomp` and `prctl` go to `$observed`. Any
/// other call jumps to the address in the first word of `$next` and leaves no frame, as it may be a
/// `clone`. While that address is unknown, the call goes to [`direct_syscall`].
macro_rules! divert_seccomp {
    ($name:ident, $observed:path, $next:path) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            core::arch::naked_asm!(
                ".cfi_startproc",
                "cmp edi, {seccomp}",
                "je {observed}",
                "cmp edi, {prctl}",
                "je {observed}",
                "mov r11, [rip + {next}]",
                "test r11, r11",
                "jz {direct}",
                "jmp r11",
                ".cfi_endproc",
                seccomp = const libc::SYS_seccomp,
                prctl = const libc::SYS_prctl,
                observed = sym $observed,
                next = sym $next,
                direct = sym $crate::core::arch::direct_syscall,
            )
        }
    };
}
pub(crate) use divert_seccomp;

/// Does what libc's `syscall` does, `errno` included. Like that, it reads six arguments, however
/// many the caller has passed.
///
/// # Safety
/// The arguments must be valid for the system call.
#[unsafe(naked)]
pub unsafe extern "C" fn direct_syscall(
    number: c_long,
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
) -> c_long {
    naked_asm!(
        ".cfi_startproc",
        "mov rax, rdi",
        "mov rdi, rsi",
        "mov rsi, rdx",
        "mov rdx, rcx",
        "mov r10, r8",
        "mov r8, r9",
        "mov r9, [rsp + 8]",
        "syscall",
        "cmp rax, -4095",
        "jae 2f",
        "ret",
        "2: mov edi, eax",
        "jmp {failed}",
        ".cfi_endproc",
        failed = sym syscall_failed,
    )
}

extern "C" fn syscall_failed(negated_error: i32) -> c_long {
    errno::fail(-negated_error).into()
}

/// Exports `$name(first, ...)`, which calls `$target(first, array of the other arguments)`.
macro_rules! variadic_as_array {
    ($name:ident, $target:path) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            // The return address makes way, so that the registers join the stack arguments.
            core::arch::naked_asm!(
                ".cfi_startproc",
                "pop rax",
                ".cfi_adjust_cfa_offset -8",
                ".cfi_register rip, rax",
                ".irp register, r9, r8, rcx, rdx, rsi, rax",
                "push \\register",
                ".cfi_adjust_cfa_offset 8",
                ".endr",
                ".cfi_rel_offset rip, 0",
                "lea rsi, [rsp + 8]",
                "call {target}",
                "mov rcx, [rsp]",
                "mov [rsp + 40], rcx",
                "add rsp, 40",
                ".cfi_adjust_cfa_offset -40",
                ".cfi_rel_offset rip, 0",
                "ret",
                ".cfi_endproc",
                target = sym $target,
            )
        }
    };
}
pub(crate) use variadic_as_array;

/// Exports `$name()`, which calls `$target(its return address)`.
macro_rules! with_return_address {
    ($name:ident, $target:path) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            core::arch::naked_asm!(
                ".cfi_startproc",
                "endbr64",
                "mov rdi, [rsp]",
                "jmp {target}",
                ".cfi_endproc",
                target = sym $target,
            )
        }
    };
}
pub(crate) use with_return_address;
