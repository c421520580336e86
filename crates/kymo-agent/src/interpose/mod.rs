//! The libc functions that the agent stands in front of. Each one forwards to the next definition.

mod environment;
mod exec;
mod exit;
mod filters;
mod loading;
mod memory_locks;
mod next_program;
mod program_head;
mod stacks;
mod threads;
mod unwind;

use core::ffi::{CStr, c_char, c_int};
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub use unwind::iterate_real_modules;

use crate::core::arch::weak_symbol;
use crate::core::{process, thread};
use crate::loader::own_libc::Glibc;

unsafe extern "C" {
    pub static mut environ: *mut *mut c_char;
}

/// The definition of a function that comes after ours.
pub struct Next {
    name: &'static CStr,
    address: AtomicUsize,
}

impl Next {
    pub const fn new(name: &'static CStr) -> Self {
        Self {
            name,
            address: AtomicUsize::new(0),
        }
    }

    /// Zero if there is none. The first call is not safe in a signal handler.
    pub fn address(&self) -> usize {
        let mut address = self.address.load(Relaxed);
        if address == 0 {
            // SAFETY: the name is terminated.
            address = unsafe { libc::dlsym(libc::RTLD_NEXT, self.name.as_ptr()) } as usize;
            self.address.store(address, Relaxed);
        }
        address
    }

    /// The function, if it has been looked up already. This never calls `dlsym`.
    ///
    /// # Safety
    /// `F` is the function's pointer type.
    pub unsafe fn get_if_known<F: Copy>(&self) -> Option<F> {
        let address = self.address.load(Relaxed);
        // SAFETY: the caller's promise.
        (address != 0).then(|| unsafe { core::mem::transmute_copy(&address) })
    }

    /// # Safety
    /// `F` is the function's pointer type.
    pub unsafe fn get<F: Copy>(&self) -> Option<F> {
        let address = self.address();
        // SAFETY: the caller's promise.
        (address != 0).then(|| unsafe { core::mem::transmute_copy(&address) })
    }
}

/// Fails as a libc function does.
pub fn fail(error: c_int) -> c_int {
    // SAFETY: libc gives each thread a valid `errno`.
    unsafe { *libc::__errno_location() = error };
    -1
}

/// The error with which the last libc function has failed.
fn last_error() -> c_int {
    // SAFETY: libc gives each thread a valid `errno`.
    unsafe { *libc::__errno_location() }
}

/// Looks up now what hooks need where `dlsym` is unsafe, and registers our handlers with libc.
pub fn install(glibc: Option<&Glibc>) {
    let is_glibc = weak_symbol!("gnu_get_libc_version") != 0;
    exec::prepare();
    exit::prepare();
    filters::prepare();
    stacks::prepare(is_glibc);
    threads::prepare();
    unwind::prepare(glibc);
    thread::watch_exits();
    at_fork(None, None, Some(process::after_fork));
}

type Handler = Option<extern "C" fn()>;

/// Registers handlers with libc's `fork`, as `pthread_atfork` does.
pub fn at_fork(before: Handler, in_parent: Handler, in_child: Handler) {
    let is_glibc = weak_symbol!("gnu_get_libc_version") != 0;
    // glibc links `pthread_atfork` statically, as a call to this; musl exports it.
    let register = Next::new(if is_glibc {
        c"__register_atfork"
    } else {
        c"pthread_atfork"
    });
    // SAFETY: both take three handlers. glibc's also takes a library handle, where null is valid.
    unsafe {
        if let Some(register) = register.get::<extern "C" fn(Handler, Handler, Handler, usize)>() {
            register(before, in_parent, in_child, 0);
        }
    }
}

/// For a program that replaces the `ASAN_OPTIONS` that the recorder gave it.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const c_char {
    kymo_abi::handshake::ASAN_OPTION.as_ptr()
}
