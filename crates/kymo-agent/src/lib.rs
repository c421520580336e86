//! The library that runs inside a profiled process.
//!
//! Rules for all code here:
//!
//! - Never panic, print, or wait without a bound. A failure ends the recording, not the program.
//! - A wait with signals blocked asks [`interrupts::must_end_wait`] at least every 100 ms.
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
mod loader;
mod python;
mod runtimes;
mod support;
mod timer;
mod tracing;

use ::core::ffi::{c_char, c_int};
use ::core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::core::command::Command;
use crate::core::{config, process};
use crate::loader::own_libc::Glibc;

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: unsafe extern "C" fn(c_int, *mut *mut c_char, *mut *mut c_char) = construct;

/// Runs before every other constructor, libc's included, as the library is linked `initfirst`.
unsafe extern "C" fn construct(
    _: c_int,
    arguments: *mut *mut c_char,
    environment: *mut *mut c_char,
) {
    let mut arguments_on_stack = None;
    // SAFETY: constructors run one at a time. `environ` is unset only under glibc, which passes
    // the environment as the third argument and later stores that same pointer itself. No code of
    // the program's has run then, so both lists are still the ones that the kernel laid out.
    unsafe {
        if interpose::environ.is_null() {
            interpose::environ = environment;
            arguments_on_stack = Some(arguments.cast_const().cast());
        }
        start_once(arguments_on_stack);
    }
}

/// Only one library can be first, and before glibc 2.34 that is libpthread. The agent then starts
/// from the `_init` of the next one after libc.
///
/// # Safety
/// Only initialisers call it. If it gets arguments, they and `environ` are as the kernel made them.
unsafe fn start_once(arguments_on_stack: Option<*const *const c_char>) {
    static HAS_STARTED: AtomicBool = AtomicBool::new(false);
    // SAFETY: initialisers run one at a time, and no module comes or goes meanwhile.
    unsafe {
        if HAS_STARTED.load(Relaxed) || interpose::environ.is_null() {
            return;
        }
        HAS_STARTED.store(true, Relaxed);
        let glibc = Glibc::find();
        if let Some(glibc) = &glibc {
            glibc.bind_imports();
        }
        start(arguments_on_stack, glibc.as_ref());
    }
}

/// This function must not be inlined, or the compiler could read the address of an import before
/// that is bound.
///
/// # Safety
/// As for [`start_once`], and it is called once.
#[inline(never)]
unsafe fn start(arguments_on_stack: Option<*const *const c_char>, glibc: Option<&Glibc>) {
    // SAFETY: the caller's promise.
    unsafe {
        let environment = interpose::environ.cast_const().cast();
        let command = arguments_on_stack.and_then(|list| Command::on_stack(list, environment));
        config::load(environment, command);
    }
    interpose::install(glibc);
    process::start();
    timer::install();
    causal::install();
    runtimes::imports::wrap_all();
    process::finish_start();
}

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
