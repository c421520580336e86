//! Numbered functions that stand in for any function whose arguments are integers and pointers.

use core::arch::global_asm;
use core::mem::offset_of;

use crate::core::thread::Thread;
use crate::runtimes::wrappers::{WRAPPERS, Wrapper, dispatch};

pub const COUNT: usize = 4096;
const BYTES: usize = 16;

/// The six registers, and up to eight words from the stack. No wrapped function takes more.
pub type Arguments = [usize; 14];

global_asm!(
    ".pushsection .text.kymo_thunks, \"ax\"",
    ".balign {bytes}",
    ".globl kymo_thunks",
    ".hidden kymo_thunks",
    "kymo_thunks:",
    ".cfi_startproc",
    ".set kymo_thunk, 0",
    ".rept {count}",
    "endbr64",
    // mov r11d, kymo_thunk
    ".byte 0x41, 0xbb",
    ".long kymo_thunk",
    "jmp 2f",
    ".balign {bytes}",
    ".set kymo_thunk, kymo_thunk + 1",
    ".endr",
    // Inside another wrapped call, some go straight on. MPI polls UCX in its tightest loop.
    "2: mov rax, [rip + kymo_thread@GOTTPOFF]",
    "cmp rsp, fs:[rax + {outer}]",
    "jae 3f",
    "imul eax, r11d, {wrapper_bytes}",
    "lea r10, [rip + {wrappers}]",
    "mov r10, [r10 + rax + {when_nested}]",
    "test r10, r10",
    "jz 3f",
    "jmp r10",
    "3: sub rsp, 120",
    ".cfi_adjust_cfa_offset 120",
    "mov [rsp], rdi",
    "mov [rsp + 8], rsi",
    "mov [rsp + 16], rdx",
    "mov [rsp + 24], rcx",
    "mov [rsp + 32], r8",
    "mov [rsp + 40], r9",
    // A fiber's stack may end just above its first frame.
    "imul eax, r11d, {wrapper_bytes}",
    "lea r10, [rip + {wrappers}]",
    "mov r10, [r10 + rax + {stack_bytes}]",
    ".irp offset, 0, 8, 16, 24, 32, 40, 48, 56",
    "cmp r10, \\offset",
    "jbe 4f",
    "mov rax, [rsp + 128 + \\offset]",
    "mov [rsp + 48 + \\offset], rax",
    ".endr",
    "4: mov edi, r11d",
    "mov rsi, rsp",
    "lea rdx, [rsp + 120]",
    "call {dispatch}",
    "add rsp, 120",
    ".cfi_adjust_cfa_offset -120",
    "ret",
    ".cfi_endproc",
    ".popsection",
    bytes = const BYTES,
    count = const COUNT,
    outer = const offset_of!(Thread, calls.outer),
    wrappers = sym WRAPPERS,
    wrapper_bytes = const size_of::<Wrapper>(),
    when_nested = const offset_of!(Wrapper, when_nested),
    stack_bytes = const offset_of!(Wrapper, stack_bytes),
    dispatch = sym dispatch,
);

unsafe extern "C" {
    safe static kymo_thunks: u8;
}

/// That of the thunk that calls `dispatch(index, arguments, the stack pointer at its entry)`.
pub fn address(index: usize) -> usize {
    &raw const kymo_thunks as usize + index * BYTES
}

/// # Safety
/// `function` takes a prefix of these arguments, and they are valid for it.
#[inline(always)]
pub unsafe fn call(function: usize, arguments: &Arguments) -> usize {
    type W = usize;
    type Widest = unsafe extern "C" fn(W, W, W, W, W, W, W, W, W, W, W, W, W, W) -> W;
    // SAFETY: the caller's promise. A C function ignores arguments beyond its own.
    unsafe {
        // Word by word, as they were just stored: a wider load would wait for those stores.
        let [a, b, c, d, e, f, g, h, i, j, k, l, m, n] =
            arguments.each_ref().map(|it| core::ptr::read_volatile(it));
        core::mem::transmute::<usize, Widest>(function)(a, b, c, d, e, f, g, h, i, j, k, l, m, n)
    }
}
