//! Thread-local variables that a signal handler may use.
//!
//! They use the initial-exec model, so an access takes no call. The default model calls
//! `__tls_get_addr`, which may allocate.

use core::arch::asm;

/// Defines a function that returns the calling thread's own value of a type. The value starts as
/// all zero bytes and is never dropped. Assembly code reaches it by the symbol after the `=`.
///
/// # Safety
/// All zero bytes are a valid value of the type, and the type is not `Sync`, so that no reference
/// to it can leave its thread.
macro_rules! zeroed_thread_local {
    ($(#[$doc:meta])* unsafe $visibility:vis fn $name:ident() -> $type:ty = $symbol:literal;) => {
        core::arch::global_asm!(
            ".pushsection .tbss, \"awT\", @nobits",
            ".balign {align}",
            concat!(".globl ", $symbol),
            concat!(".hidden ", $symbol),
            concat!($symbol, ": .zero {bytes}"),
            ".popsection",
            align = const align_of::<$type>(),
            bytes = const size_of::<$type>(),
        );

        $(#[$doc])*
        #[inline(always)]
        $visibility fn $name() -> &'static $type {
            let offset: usize;
            // SAFETY: the storage lies at that offset from the thread pointer, and lives as long as
            // the thread. The macro's user has promised the rest.
            unsafe {
                core::arch::asm!(
                    concat!("mov {}, [rip + ", $symbol, "@GOTTPOFF]"),
                    out(reg) offset,
                    options(nostack, readonly),
                );
                &*($crate::core::arch::thread_pointer().wrapping_add(offset) as *const $type)
            }
        }
    };
}
pub(crate) use zeroed_thread_local;

/// The address that all of the calling thread's variables are relative to.
#[inline(always)]
pub fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: the ABI keeps the thread pointer at fs:0.
    unsafe { asm!("mov {}, fs:0", out(reg) pointer, options(nostack, readonly, preserves_flags)) };
    pointer
}
