//! The library that runs inside a profiled process.
//!
//! Rules for all code here:
//!
//! - Never panic, print, or wait without a bound. A failure ends the recording, not the program.
//! - A wait with signals blocked asks [`core::interrupts::must_end_wait`] at least every 100 ms.
//! - Anything that a probe can reach runs in signal handlers and freshly forked children. It
//!   allocates nothing, takes no lock of libc's, and makes system calls directly, so `errno` stays.
//! - Leave no descriptor open, and no signal disposition or mask changed. `timer`, `meter` and
//!   `causal` are the exceptions.
//! - Keep the start cheap, as every child of the program pays for it: `scripts/bench switching`.
//! - Need only libc. Linking `std` would load the system's libgcc_s ahead of the program's own.
//!
//! Cargo's test and lint builds unwind, which needs `std`; the `agent` profile that ships does not.
#![cfg_attr(panic = "abort", no_std)]
#![warn(
    clippy::indexing_slicing,
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic
)]

mod causal;
mod core;
mod gpu;
mod interpose;
mod lifecycle;
mod loader;
mod python;
mod runtimes;
mod source;
mod sources;
mod support;
mod timer;
mod tracing;
mod va_api;

/// The optimiser removes this if nothing can panic. Otherwise the agent does not link.
#[cfg(panic = "abort")]
#[panic_handler]
fn panic(_: &::core::panic::PanicInfo) -> ! {
    unsafe extern "C" {
        /// This symbol is defined nowhere, so the link fails if any code can panic. To find that
        /// code, call `libc::abort` here instead, and look for the callers of `core::panicking`
        /// in the disassembly.
        safe fn some_code_in_the_agent_can_panic() -> !;
    }
    some_code_in_the_agent_can_panic()
}

// Before glibc 2.34, `dlsym` and the threads have libraries of their own.
#[cfg(panic = "abort")]
#[link(name = "dl")]
#[link(name = "pthread")]
#[link(name = "c")]
unsafe extern "C" {}
