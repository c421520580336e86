//! The basics of x86-64: raw system calls, weak symbols, registers and libc's saved contexts.

use core::arch::asm;
use core::ffi::{c_int, c_long};

/// Makes a system call, without asking whether a seccomp filter allows it. The error is its number.
///
/// # Safety
/// The arguments must be valid for the system call.
#[inline(always)]
pub unsafe fn syscall<const N: usize>(
    number: c_long,
    arguments: [usize; N],
) -> Result<usize, c_int> {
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
        .map_or(0, |value| *value as usize)
}

/// Where a signal has interrupted the thread.
pub fn context_pc(context: &libc::ucontext_t) -> u64 {
    saved_register(context, libc::REG_RIP)
}

/// The stack pointer that `setcontext` will restore.
pub fn context_stack(context: &libc::ucontext_t) -> u64 {
    saved_register(context, libc::REG_RSP)
}

fn saved_register(context: &libc::ucontext_t, register: c_int) -> u64 {
    let saved = context.uc_mcontext.gregs.get(register as usize);
    saved.map_or(0, |value| *value as u64)
}
