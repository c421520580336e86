//! The machine code with which `kymo attach` loads the agent, Kymo's in-process library, into a
//! running process. The code is copied into that process, and one of its threads is made to call it.

use std::arch::global_asm;
use std::mem::offset_of;

/// The argument of [`attach_code`]. Addresses are those in the target process.
#[derive(Clone, Copy, bytemuck::NoUninit)]
#[repr(C)]
pub struct Attachment {
    /// The top of a scratch stack, as the thread's own may be nearly full.
    pub stack_top: u64,
    /// The address of libc's `__errno_location`.
    pub errno_location: u64,
    /// The address of `dlopen`.
    pub dlopen: u64,
    /// The address of the agent's path, as a C string.
    pub path: u64,
    /// The flags for `dlopen`.
    pub flags: u64,
    /// The address of `dlerror`, or zero if libc has none.
    pub dlerror: u64,
    /// The offset in the agent's file of the function that connects to the recorder.
    pub entry: u64,
    /// The address of the name of the recorder's socket, as a C string.
    pub socket: u64,
}

// The code returns into `rt_sigreturn`, which restores every register, so it need keep none.
// `rbx` holds the `Attachment`, `r12` the thread's stack pointer, and `r13` and `r14` the address
// and value of `errno`.
global_asm!(
    ".pushsection .rodata",
    ".globl kymo_attach_code, kymo_attach_code_end",
    ".hidden kymo_attach_code, kymo_attach_code_end",
    "kymo_attach_code:",
    "mov rbx, rdi",
    "mov r12, rsp",
    "mov rsp, [rbx + {stack_top}]",
    "call [rbx + {errno_location}]",
    "mov r13, rax",
    "mov r14d, [rax]",
    "mov rdi, [rbx + {path}]",
    "mov rsi, [rbx + {flags}]",
    "call [rbx + {dlopen}]",
    "test rax, rax",
    "jz 2f",
    // The handle starts with the load bias.
    "mov rax, [rax]",
    "add rax, [rbx + {entry}]",
    "mov rdi, [rbx + {socket}]",
    "call rax",
    "mov eax, eax",
    "jmp 3f",
    "2: mov rax, [rbx + {dlerror}]",
    "test rax, rax",
    "jz 4f",
    "call rax",
    "4: not rax",
    "3: mov rdi, rax",
    "mov [r13], r14d",
    "mov rsp, r12",
    "ret",
    "kymo_attach_code_end:",
    ".popsection",
    stack_top = const offset_of!(Attachment, stack_top),
    errno_location = const offset_of!(Attachment, errno_location),
    dlopen = const offset_of!(Attachment, dlopen),
    path = const offset_of!(Attachment, path),
    flags = const offset_of!(Attachment, flags),
    dlerror = const offset_of!(Attachment, dlerror),
    entry = const offset_of!(Attachment, entry),
    socket = const offset_of!(Attachment, socket),
);

/// Code that loads the agent and has it connect, on a stack of its own and with `errno` kept.
///
/// The outcome is left in `rdi`: zero for success, the agent's error number, or, if `dlopen` failed,
/// the bitwise complement of the address of `dlerror`'s text.
pub fn attach_code() -> &'static [u8] {
    unsafe extern "C" {
        static kymo_attach_code: u8;
        static kymo_attach_code_end: u8;
    }
    let start = &raw const kymo_attach_code;
    let end = &raw const kymo_attach_code_end;
    // SAFETY: the two labels enclose constant bytes.
    unsafe { std::slice::from_raw_parts(start, end as usize - start as usize) }
}
