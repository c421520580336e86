//! Follows the program as it sets a seccomp filter, and keeps a copy of that.

use kymo_abi::shared::left_out;

use super::filters::{self, Filter};
use super::gate;
use crate::core::{interrupts, link, sys};

/// Long enough for a thread to give up a wait for the recorder, as [`crate::core::interrupts`] has
/// it do.
const MAX_WAIT_MILLIS: u32 = 1000;

/// Closes the gate, and returns once no other thread is in the agent, or after a bounded wait.
pub fn keep_other_threads_out() -> gate::Closed {
    filters::expect_any();
    let closed = gate::close();
    interrupts::wait_until(MAX_WAIT_MILLIS, || closed.is_alone());
    closed
}

/// Runs `set`, which sets the filter `program`, or strict mode if that is `None`, and says whether
/// it has succeeded.
///
/// # Safety
/// If `set` succeeds, `program` leads to a valid filter.
pub unsafe fn watch(program: Option<*const libc::sock_fprog>, set: impl FnOnce() -> bool) {
    // The new filter may forbid this.
    let copy = program.and_then(|_| sys::map_private(0, size_of::<Filter>()).ok());
    if !set() {
        if let Some(address) = copy {
            // SAFETY: the mapping is ours, and unused.
            let _ = unsafe { sys::syscall!(SYS_munmap, address, size_of::<Filter>()) };
        }
        return;
    }
    match program.zip(copy) {
        // SAFETY: the kernel has accepted the program, and the mapping is new and zeroed.
        Some((program, copy)) => unsafe { filters::add(&*program, copy as *mut Filter) },
        None => filters::forbid_all(),
    }
    filters::expect_any();
    if filters::hinders_agent() {
        link::note_left_out(left_out::SECCOMP);
    }
}
