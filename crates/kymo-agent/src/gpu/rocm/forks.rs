//! Goes on recording in a forked child.
//!
//! The SDK starts once, and a child inherits it: contexts, buffers and the records in them. The
//! child has none of the parent's threads, and its recorder knows nothing of what the parent has
//! sent. Most children never use a GPU, so all of this waits for the first sign that one does.

use core::ffi::{c_int, c_void};

use kymo_abi::gpu::rocm_items::Problem;

use super::flushing::{self, FLUSHER};
use super::fork_state::{self, has_inherited_hsa, is_recording};
use super::{buffers, definitions, items, pc_sampling};
use crate::core::interrupts;
use crate::loader::next::at_fork;

const RESUME_TIMEOUT_MILLIS: u32 = 15_000;

pub fn watch() {
    extern "C" fn in_child() {
        flushing::after_fork_in_child();
        fork_state::note_fork();
    }
    at_fork(
        Some(flushing::before_fork),
        Some(flushing::after_fork_in_parent),
        Some(in_child),
    );
}

/// Makes a forked child ready to record. Each callback calls it before work can reach a buffer.
#[inline(always)]
pub fn resume() {
    if !is_recording() {
        resume_or_wait();
    }
}

#[cold]
fn resume_or_wait() {
    if !fork_state::begin_resuming() {
        interrupts::wait_until(RESUME_TIMEOUT_MILLIS, is_recording);
        return;
    }
    // SAFETY: the other threads of the child wait for the state to change.
    unsafe { definitions::send_again() };
    if pc_sampling::is_on() || buffers::has_driver_events() {
        items::report_problem(Problem::ForkedChild, &[]);
    }
    flushing::start();
    // This empties the buffers of the parent's records, which the parent sends itself.
    FLUSHER.catch_up();
    fork_state::finish_resuming();
}

type ExitHandler = extern "C" fn(*mut c_void);

unsafe extern "C" {
    fn __cxa_atexit(handler: ExitHandler, argument: *mut c_void, library: *mut c_void) -> c_int;
}

/// Stands in for the SDK's import of `__cxa_atexit`, to guard the handlers with which it shuts
/// down. Those come from `atexit` and have no argument, unlike the destructors of static objects.
///
/// # Safety
/// The arguments are valid for `__cxa_atexit`.
pub unsafe extern "C" fn register_exit_handler(
    handler: ExitHandler,
    argument: *mut c_void,
    library: *mut c_void,
) -> c_int {
    // SAFETY: libc gets the caller's arguments, or the guard with the handler that it expects.
    unsafe {
        if argument.is_null() {
            __cxa_atexit(run_exit_handler, handler as *mut c_void, library)
        } else {
            __cxa_atexit(handler, argument, library)
        }
    }
}

/// As it shuts down, the SDK waits for HSA's queues and for its own counting thread. In a child
/// that has inherited those, it would wait forever.
extern "C" fn run_exit_handler(handler: *mut c_void) {
    if has_inherited_hsa() {
        FLUSHER.end();
    } else {
        // SAFETY: `register_exit_handler` passed a handler, which was to be called with null.
        unsafe { core::mem::transmute::<*mut c_void, ExitHandler>(handler)(core::ptr::null_mut()) }
    }
}
