//! The libc functions that the agent stands in front of. Each one forwards to the next definition.

mod environment;
mod exec;
mod exit;
mod filters;
pub mod go;
mod loading;
mod memory_locks;
mod next_program;
mod program_head;
mod stacks;
mod threads;
mod unwind;

use core::ffi::c_char;

use crate::core::arch::weak_symbol;
use crate::loader::own_libc::Glibc;

/// Looks up now what hooks need where `dlsym` is unsafe, such as in a signal handler.
pub fn install(glibc: Option<&Glibc>) {
    let is_glibc = weak_symbol!("gnu_get_libc_version") != 0;
    exec::prepare();
    exit::prepare();
    filters::prepare();
    stacks::prepare(is_glibc);
    threads::prepare();
    unwind::prepare(glibc);
}

/// For a program that replaces the `ASAN_OPTIONS` that the recorder gave it.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const c_char {
    kymo_abi::handshake::ASAN_OPTION.as_ptr()
}
