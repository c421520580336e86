//! Makes a thread that ptrace has stopped call a function, on x86-64.
//!
//! A signal frame with all of the thread's state is written below its stack, and the function returns
//! into libc's `rt_sigreturn`. The tracer sees that system call and steps in. If the tracer has died,
//! the call restores the thread, which so recovers alone.

use std::arch::x86_64::__cpuid_count;
use std::mem::offset_of;

use libc::ucontext_t;

use super::context::Context;
use super::registers::SIGNAL_ORDER;

/// The code of libc's signal return: `mov rax, 15; syscall`.
pub const SIGRETURN: [u8; 9] = [0x48, 0xc7, 0xc0, 15, 0, 0, 0, 0x0f, 0x05];
const SYSCALL_INSTRUCTION_BYTES: u64 = 2;
/// The bytes below the stack pointer that a function may use without moving it.
const RED_ZONE_BYTES: u64 = 128;
/// The bit of `eflags` that must be clear at a call.
const DIRECTION_FLAG: u64 = 1 << 10;
/// A value of `ss_flags` that the kernel refuses, so that the thread's signal stack stays as it is.
const INVALID_STACK_FLAGS: u64 = 0xff;

/// The kinds of XSAVE state that the frame holds: from x87 to the protection keys. Larger kinds, such
/// as AMX's tiles, do not fit every thread's frame.
const SAVED_FEATURES: u64 = 0x2ff;
/// Where an XSAVE area has the bytes that are reserved for the kernel, `struct _fpx_sw_bytes`.
const SOFTWARE_BYTES_OFFSET: usize = 464;
/// Where an XSAVE area has the mask of the features that are in use.
const FEATURES_IN_USE_OFFSET: usize = 512;
/// The size of an XSAVE area with only x87 and SSE state.
const BASIC_AREA_BYTES: u32 = 576;
/// The CPUID leaf that gives the offset and size of each kind of XSAVE state.
const XSAVE_LEAF: u32 = 0xd;
/// The numbers that the kernel expects inside and after the XSAVE area of a signal frame.
const FP_XSTATE_MAGIC1: u32 = 0x4650_5853;
const FP_XSTATE_MAGIC2: u32 = 0x4650_5845;

/// What is written below a thread's stack before a call: the return address, then a `ucontext_t`,
/// then the vector registers.
pub struct ReturnFrame {
    /// Where the frame starts, which is the stack pointer of the call.
    pub address: u64,
    /// The frame's contents.
    pub bytes: Vec<u8>,
    thread: Context,
    sigreturn: u64,
}

/// A thread whose call has returned, and that is about to restore itself from the frame.
pub struct Returned {
    /// Registers with which the thread makes a harmless system call instead, and then comes to the
    /// same point again. That lets the tracer start another call.
    pub postponed: Context,
    /// What the function left in its first argument's register.
    pub outcome: i64,
}

impl ReturnFrame {
    /// Builds the frame for a stopped thread. `vectors` is its XSAVE area, and `sigreturn` the address
    /// of [`SIGRETURN`] in its process.
    pub fn new(thread: Context, vectors: &[u8], signal_mask: u64, sigreturn: u64) -> Option<Self> {
        let vectors = signal_vectors(vectors)?;
        // XSAVE needs an alignment of 64, and a call one of 16.
        let vectors_at = thread
            .sp()
            .checked_sub(RED_ZONE_BYTES + vectors.len() as u64)?
            & !63;
        let context_at = vectors_at.checked_sub(size_of::<ucontext_t>() as u64)? & !15;

        let mut saved = thread.0;
        if thread.is_waiting() {
            // The interrupted system call is made again when the thread is restored.
            saved.rip -= SYSCALL_INSTRUCTION_BYTES;
            saved.rax = saved.orig_rax;
        }
        let in_dwarf_order = [
            saved.rax, saved.rdx, saved.rcx, saved.rbx, saved.rsi, saved.rdi, saved.rbp, saved.rsp,
            saved.r8, saved.r9, saved.r10, saved.r11, saved.r12, saved.r13, saved.r14, saved.r15,
            saved.rip,
        ];

        let mut context = vec![0; (vectors_at - context_at) as usize];
        let mut put = |offset: usize, word: u64| {
            context[offset..offset + 8].copy_from_slice(&word.to_le_bytes());
        };
        let register = |index: usize| offset_of!(ucontext_t, uc_mcontext.gregs) + 8 * index;
        for (index, value) in SIGNAL_ORDER.into_iter().zip(in_dwarf_order) {
            put(register(index), value);
        }
        put(register(libc::REG_EFL as usize), saved.eflags);
        put(
            register(libc::REG_CSGSFS as usize),
            saved.cs | saved.ss << 48,
        );
        put(offset_of!(ucontext_t, uc_mcontext.fpregs), vectors_at);
        put(
            offset_of!(ucontext_t, uc_stack.ss_flags),
            INVALID_STACK_FLAGS,
        );
        put(offset_of!(ucontext_t, uc_sigmask), signal_mask);

        Some(Self {
            address: context_at - 8,
            bytes: [&sigreturn.to_le_bytes(), &context[..], &vectors].concat(),
            thread,
            sigreturn,
        })
    }

    /// The registers that start a call of `function`, which returns through this frame.
    pub fn calling(&self, function: u64, arguments: [u64; 6]) -> Context {
        let mut call = self.thread.0;
        [call.rdi, call.rsi, call.rdx, call.rcx, call.r8, call.r9] = arguments;
        call.rip = function;
        call.rsp = self.address;
        // The thread is no longer in a system call, so the kernel must not restart one.
        call.orig_rax = u64::MAX;
        call.eflags &= !DIRECTION_FLAG;
        Context(call)
    }

    /// Tells whether a thread that has stopped at a system call is returning through this frame.
    pub fn returned(&self, now: Context) -> Option<Returned> {
        if now.call() != Some(libc::SYS_rt_sigreturn) || now.sp() != self.address + 8 {
            return None;
        }
        let postponed = libc::user_regs_struct {
            orig_rax: libc::SYS_getpid as u64,
            rip: self.sigreturn,
            ..now.0
        };
        Some(Returned {
            postponed: Context(postponed),
            outcome: now.0.rdi as i64,
        })
    }
}

/// Converts an XSAVE area from the form that ptrace gives to the form that a signal frame has.
fn signal_vectors(traced: &[u8]) -> Option<Vec<u8>> {
    let feature_mask = |offset: usize| {
        let word = u64::from_le_bytes(*traced.get(offset..)?.first_chunk()?);
        Some(word & SAVED_FEATURES)
    };
    let features = feature_mask(SOFTWARE_BYTES_OFFSET)?;
    let in_use = feature_mask(FEATURES_IN_USE_OFFSET)?;

    let mut size = BASIC_AREA_BYTES;
    // Features 0 and 1 are x87 and SSE, which lie in the basic area.
    for feature in 2..u64::BITS {
        if features >> feature & 1 == 1 {
            let place = __cpuid_count(XSAVE_LEAF, feature);
            let (offset, bytes) = (place.ebx, place.eax);
            size = size.max(offset + bytes);
        }
    }

    let mut area = traced.get(..size as usize)?.to_vec();
    // These are `magic1`, `extended_size`, the two halves of `xfeatures`, and `xstate_size`.
    let software_bytes =
        [FP_XSTATE_MAGIC1, size + 4, features as u32, 0, size].map(u32::to_le_bytes);
    let software_bytes = software_bytes.as_flattened();
    area[SOFTWARE_BYTES_OFFSET..][..software_bytes.len()].copy_from_slice(software_bytes);
    area[FEATURES_IN_USE_OFFSET..][..8].copy_from_slice(&in_use.to_le_bytes());
    area.extend(FP_XSTATE_MAGIC2.to_le_bytes());
    Some(area)
}
