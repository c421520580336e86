//! Makes a stopped thread call a function.
//!
//! The function returns into libc's `rt_sigreturn`, with a frame that holds all of the thread's
//! state. The tracer sees that system call and steps in; without a tracer the thread recovers alone.

use std::arch::global_asm;
use std::arch::x86_64::__cpuid_count;
use std::mem::offset_of;

use libc::ucontext_t;

use super::{Context, SIGNAL_ORDER};

/// `mov rax, 15; syscall`
pub const SIGRETURN: [u8; 9] = [0x48, 0xc7, 0xc0, 15, 0, 0, 0, 0x0f, 0x05];
const SYSCALL_BYTES: u64 = 2;
const RED_ZONE: u64 = 128;
const DIRECTION_FLAG: u64 = 1 << 10;
/// x87 to the protection keys. Larger kinds of state do not fit every thread's frame.
const FEATURES: u64 = 0x2ff;
// In an XSAVE area.
const SOFTWARE_BYTES: usize = 464;
const FEATURES_IN_USE: usize = 512;
const EXTENDED: usize = 576;
const MAGIC: [u32; 2] = [0x4650_5853, 0x4650_5845];

/// What is written below a thread's stack before it calls.
pub struct ReturnFrame {
    pub address: u64,
    pub bytes: Vec<u8>,
    thread: Context,
    sigreturn: u64,
}

impl ReturnFrame {
    /// `vectors` is the thread's XSAVE area, and `sigreturn` the address of [`SIGRETURN`] in it.
    pub fn new(thread: Context, vectors: &[u8], signal_mask: u64, sigreturn: u64) -> Option<Self> {
        let vectors = signal_vectors(vectors)?;
        let vectors_at = thread.sp().checked_sub(RED_ZONE + vectors.len() as u64)? & !63;
        let context_at = vectors_at.checked_sub(size_of::<ucontext_t>() as u64)? & !15;
        let mut it = thread.0;
        if thread.is_waiting() {
            (it.rip, it.rax) = (it.rip - SYSCALL_BYTES, it.orig_rax);
        }
        let in_dwarf_order = [
            it.rax, it.rdx, it.rcx, it.rbx, it.rsi, it.rdi, it.rbp, it.rsp, it.r8, it.r9, it.r10,
            it.r11, it.r12, it.r13, it.r14, it.r15, it.rip,
        ];
        let register = |index: usize| offset_of!(ucontext_t, uc_mcontext.gregs) + 8 * index;
        let others = [
            (register(libc::REG_EFL as usize), it.eflags),
            (register(libc::REG_CSGSFS as usize), it.cs | it.ss << 48),
            (offset_of!(ucontext_t, uc_mcontext.fpregs), vectors_at),
            // No such flags exist, so the signal stack stays as it is.
            (offset_of!(ucontext_t, uc_stack.ss_flags), 0xff),
            (offset_of!(ucontext_t, uc_sigmask), signal_mask),
        ];
        let mut context = vec![0; (vectors_at - context_at) as usize];
        for (offset, word) in SIGNAL_ORDER
            .map(register)
            .into_iter()
            .zip(in_dwarf_order)
            .chain(others)
        {
            context[offset..offset + 8].copy_from_slice(&word.to_le_bytes());
        }
        let bytes = [&sigreturn.to_le_bytes(), &context[..], &vectors].concat();
        Some(Self {
            address: context_at - 8,
            bytes,
            thread,
            sigreturn,
        })
    }

    /// The registers that start a call.
    pub fn calling(&self, function: u64, arguments: [u64; 6]) -> Context {
        let mut it = self.thread.0;
        [it.rdi, it.rsi, it.rdx, it.rcx, it.r8, it.r9] = arguments;
        (it.rip, it.rsp, it.orig_rax) = (function, self.address, u64::MAX);
        it.eflags &= !DIRECTION_FLAG;
        Context(it)
    }

    /// If `now` is about to return through this frame: registers that put that off by one harmless
    /// system call, and what [`attach_code`] has to say.
    pub fn put_off(&self, now: Context) -> Option<(Context, i64)> {
        let is_back = now.call() == Some(libc::SYS_rt_sigreturn) && now.sp() == self.address + 8;
        let later = libc::user_regs_struct {
            orig_rax: libc::SYS_getpid as u64,
            rip: self.sigreturn,
            ..now.0
        };
        is_back.then_some((Context(later), now.0.rdi as i64))
    }
}

/// An XSAVE area as a signal's frame has it, from one as ptrace gives it.
fn signal_vectors(traced: &[u8]) -> Option<Vec<u8>> {
    let word =
        |offset: usize| Some(u64::from_le_bytes(*traced.get(offset..)?.first_chunk()?) & FEATURES);
    let (features, in_use) = (word(SOFTWARE_BYTES)?, word(FEATURES_IN_USE)?);
    let parts = (2..64)
        .filter(|bit| features >> bit & 1 == 1)
        .map(|bit| __cpuid_count(0xd, bit));
    let size = parts
        .map(|it| it.ebx + it.eax)
        .max()
        .unwrap_or(EXTENDED as u32);
    let mut area = traced.get(..size as usize)?.to_vec();
    let software = [MAGIC[0], size + 4, features as u32, 0, size].map(u32::to_le_bytes);
    area[SOFTWARE_BYTES..][..20].copy_from_slice(software.as_flattened());
    area[FEATURES_IN_USE..][..8].copy_from_slice(&in_use.to_le_bytes());
    area.extend(MAGIC[1].to_le_bytes());
    Some(area)
}

/// The argument of [`attach_code`]. All but two are addresses in the process.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Attachment {
    pub stack_top: u64,
    pub errno_location: u64,
    pub dlopen: u64,
    pub path: u64,
    pub flags: u64,
    /// Zero if libc has none.
    pub dlerror: u64,
    /// The address in the agent's file of the function that joins.
    pub entry: u64,
    pub socket: u64,
}

impl Attachment {
    pub fn to_bytes(self) -> [u8; size_of::<Self>()] {
        // SAFETY: it is nothing but words.
        unsafe { std::mem::transmute(self) }
    }
}

// It ends in a return through the frame, so it need keep no register.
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

/// Code that loads the agent and has it join, on a stack of its own and with `errno` kept. It says
/// zero, an error number, or the complement of the address of `dlerror`'s text.
pub fn attach_code() -> &'static [u8] {
    unsafe extern "C" {
        static kymo_attach_code: u8;
        static kymo_attach_code_end: u8;
    }
    let (start, end) = (&raw const kymo_attach_code, &raw const kymo_attach_code_end);
    // SAFETY: the two labels enclose constant bytes.
    unsafe { std::slice::from_raw_parts(start, end as usize - start as usize) }
}
