//! x86-64: system calls, thread-local storage, restartable sequences and libc's saved contexts.

mod append;
mod probe;
mod specimens;
mod stubs;

use core::arch::{asm, global_asm};
use core::cell::UnsafeCell;
use core::ffi::c_long;

pub use append::{try_append, try_append_one, try_append_with};
pub use probe::{probe, record_at};
pub use specimens::{empty_function, traced_empty_function};
pub(crate) use stubs::{
    direct_syscall, divert_seccomp, observe_then_forward, variadic_as_array, with_return_address,
};

use crate::core::sys::{self, syscall};
use crate::core::thread::Thread;

/// # Safety
/// The arguments must be valid for the system call.
#[inline(always)]
pub unsafe fn syscall<const N: usize>(number: c_long, arguments: [usize; N]) -> sys::Result {
    let argument = |index| arguments.get(index).copied().unwrap_or(0usize);
    let result: isize;
    // SAFETY: the caller's promise; the kernel changes only rax, rcx and r11.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") number as isize => result,
            in("rdi") argument(0), in("rsi") argument(1), in("rdx") argument(2),
            in("r10") argument(3), in("r8") argument(4), in("r9") argument(5),
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
    }
    if (-4095..0).contains(&result) {
        Err(-result as i32)
    } else {
        Ok(result as usize)
    }
}

/// Code that goes on to a function with fixed parameters, from anywhere: `movabs rax; jmp rax`.
pub fn absolute_jump(target: usize) -> [u8; 12] {
    let [a, b, c, d, e, f, g, h] = target.to_le_bytes();
    [0x48, 0xb8, a, b, c, d, e, f, g, h, 0xff, 0xe0]
}

/// The address of a symbol that only some libcs have, or zero. Unlike a failing `dlsym`, this
/// never calls the program's allocator.
macro_rules! weak_symbol {
    ($name:literal) => {{
        let address: usize;
        // SAFETY: reads one entry of our own global offset table.
        unsafe {
            core::arch::asm!(
                concat!(".weak ", $name),
                concat!("mov {}, [rip + ", $name, "@GOTPCREL]"),
                out(reg) address,
                options(nostack, pure, readonly, preserves_flags),
            );
        }
        address
    }};
}
pub(crate) use weak_symbol;

/// The entry of the agent's global offset table through which it calls a function.
macro_rules! import_slot {
    ($name:literal) => {{
        let slot: *mut usize;
        core::arch::asm!(
            concat!("lea {}, [rip + ", $name, "@GOTPCREL]"),
            out(reg) slot,
            options(nostack, pure, nomem, preserves_flags),
        );
        slot
    }};
}
pub(crate) use import_slot;

// Initial-exec storage: one load away, with no call to `__tls_get_addr`, which may allocate.
global_asm!(
    ".pushsection .tbss, \"awT\", @nobits",
    ".balign {align}",
    ".globl kymo_thread",
    ".hidden kymo_thread",
    "kymo_thread: .zero {bytes}",
    ".popsection",
    align = const align_of::<Thread>(),
    bytes = const size_of::<Thread>(),
);

fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: the ABI keeps the thread pointer at fs:0.
    unsafe { asm!("mov {}, fs:0", out(reg) pointer, options(nostack, readonly, preserves_flags)) };
    pointer
}

pub fn thread() -> &'static Thread {
    let offset: usize;
    // SAFETY: the storage is zeroed, which is a valid `Thread`. `Thread` is not `Sync`, so the
    // reference cannot leave the thread whose lifetime it has.
    unsafe {
        asm!("mov {}, [rip + kymo_thread@GOTTPOFF]", out(reg) offset, options(nostack, readonly));
        &*(thread_pointer().wrapping_add(offset) as *const Thread)
    }
}

/// The word before an abort handler. glibc registers the same one.
const RSEQ_SIGNATURE: u32 = 0x5305_3053;

/// The kernel's `struct rseq`.
#[repr(C, align(32))]
pub struct RseqArea(UnsafeCell<[u64; 4]>);

/// The thread's `rseq_cs` field, in glibc's registration or else in one of our own.
pub fn critical_section_field(thread: &Thread) -> Option<*mut u64> {
    let offset = weak_symbol!("__rseq_offset") as *const isize;
    // SAFETY: glibc's area lies at that offset, with `cpu_id`, negative unless registered, as its
    // second word. Our own area lives as long as the thread. `rseq_cs` is at byte 8 of either.
    unsafe {
        if let Some(offset) = offset.as_ref() {
            let area = thread_pointer().wrapping_add_signed(*offset) as *mut i32;
            if area.add(1).read_volatile() >= 0 {
                return Some(area.cast::<u64>().add(1));
            }
        }
        let area = thread.rseq.0.get();
        match syscall!(SYS_rseq, area, size_of::<RseqArea>(), 0, RSEQ_SIGNATURE) {
            // EBUSY: this very area was registered before a fork.
            Ok(_) | Err(libc::EBUSY) => Some(area.cast::<u64>().add(1)),
            Err(_) => None,
        }
    }
}

/// The stack pointer that `longjmp` will restore.
///
/// # Safety
/// `buffer` is a `jmp_buf` that `setjmp` filled.
pub unsafe fn jump_buffer_stack(buffer: *const u64) -> u64 {
    // SAFETY: glibc and musl both keep it in the seventh word.
    let saved = unsafe { *buffer.add(6) };
    if weak_symbol!("gnu_get_libc_version") == 0 {
        return saved;
    }
    let guard: u64;
    // SAFETY: glibc keeps the key with which it scrambles that word at fs:0x30.
    unsafe { asm!("mov {}, fs:0x30", out(reg) guard, options(nostack, readonly)) };
    saved.rotate_right(17) ^ guard
}

/// The general registers and the program counter, in the order of a signal's context.
pub type Registers = [u64; 17];

/// As far as unwinding needs them. They hold for as long as the caller's frame does.
#[inline(always)]
pub fn registers() -> Registers {
    let mut all = Registers::default();
    // SAFETY: it writes only within `all`.
    unsafe {
        asm!(
            ".irp register, 12, 13, 14, 15",
            "mov [rdi + 8 * (\\register - 8)], r\\register",
            ".endr",
            "mov [rdi + 8 * {rbp}], rbp",
            "mov [rdi + 8 * {rbx}], rbx",
            "mov [rdi + 8 * {rsp}], rsp",
            "lea rax, [rip]",
            "mov [rdi + 8 * {rip}], rax",
            in("rdi") all.as_mut_ptr(), out("rax") _,
            rbp = const libc::REG_RBP, rbx = const libc::REG_RBX, rsp = const libc::REG_RSP, rip = const libc::REG_RIP,
            options(nostack, preserves_flags),
        );
    }
    all
}

pub fn stack_pointer(registers: &Registers) -> usize {
    registers
        .get(libc::REG_RSP as usize)
        .map_or(0, |it| *it as usize)
}

/// Where a signal has interrupted the thread.
pub fn context_pc(context: &libc::ucontext_t) -> u64 {
    context
        .uc_mcontext
        .gregs
        .get(libc::REG_RIP as usize)
        .map_or(0, |it| *it as u64)
}

/// The stack pointer that `setcontext` will restore.
pub fn context_stack(context: &libc::ucontext_t) -> u64 {
    context
        .uc_mcontext
        .gregs
        .get(libc::REG_RSP as usize)
        .map_or(0, |it| *it as u64)
}
