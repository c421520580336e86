//! The library that runs inside a profiled process.
//!
//! Rules for all code here:
//!
//! - Never panic, print, or wait without a bound. A failure ends the recording, not the program.
//! - Anything that a probe can reach runs in signal handlers and freshly forked children. It
//!   allocates nothing, takes no lock of libc's, and makes system calls directly, so `errno` stays.
//! - Leave no descriptor open, and no signal disposition or mask changed. `timer`, `meter` and
//!   `causal` are the exceptions.
//! - Keep the start cheap, as every child of the program pays for it: `scripts/bench switching`.
//! - Need only libc. Linking `std` would load the system's libgcc_s ahead of the program's own.
//!
//! Cargo's test and lint builds unwind, which needs `std`; the `agent` profile that ships does not.
#![cfg_attr(panic = "abort", no_std)]
#![warn(clippy::indexing_slicing, clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod arch;
mod areas;
mod attach;
mod causal;
mod command;
mod config;
mod connection;
mod cuda;
mod executable;
mod flusher;
mod gpu_calls;
mod guarded;
mod hooks;
mod idle;
mod kernel_filter;
mod launch_stack;
mod libraries;
mod meter;
mod modules;
mod nvtx;
mod patching;
mod probe_cost;
mod process;
mod python;
mod ring;
mod rocm;
mod runtime;
mod stack;
mod sys;
mod text;
mod thread;
mod timer;
mod torch;

use core::ffi::{c_char, c_int};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use command::Command;

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: unsafe extern "C" fn(c_int, *mut *mut c_char, *mut *mut c_char) = construct;

/// Runs before every other constructor, libc's included, as the library is linked `initfirst`.
unsafe extern "C" fn construct(
    _: c_int,
    arguments: *mut *mut c_char,
    environment: *mut *mut c_char,
) {
    let mut command = None;
    // SAFETY: constructors run one at a time. `environ` is unset only under glibc, which passes
    // the environment as the third argument and later stores that same pointer itself. No code of
    // the program's has run then, so the environment is still the one that the kernel laid out.
    unsafe {
        if hooks::environ.is_null() {
            hooks::environ = environment;
            command =
                Command::on_stack(arguments.cast_const().cast(), environment.cast_const().cast());
        }
    }
    start_once(command);
}

/// Only one library can be first, and before glibc 2.34 that is libpthread. The agent then starts
/// from the `_init` of the next one after libc.
fn start_once(command: Option<Command>) {
    static HAS_STARTED: AtomicBool = AtomicBool::new(false);
    // SAFETY: until it has started only initialisers call this, and they run one at a time.
    unsafe {
        if HAS_STARTED.load(Relaxed) || hooks::environ.is_null() {
            return;
        }
        HAS_STARTED.store(true, Relaxed);
        config::load(hooks::environ.cast_const().cast(), command);
    }
    hooks::install();
    process::start();
    timer::install();
    causal::install();
    runtime::imports::wrap_all();
    process::finish_start();
}

#[cfg(panic = "abort")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: `abort` has no preconditions. The lints above forbid the usual ways to get here.
    unsafe { libc::abort() }
}

// Before glibc 2.34, `dlsym` and the threads have libraries of their own.
#[cfg(panic = "abort")]
#[link(name = "dl")]
#[link(name = "pthread")]
#[link(name = "c")]
unsafe extern "C" {}
