//! The thread that empties CUPTI's buffers, and its last round as the process exits.

use core::ffi::{c_int, c_void};
use core::ptr::null_mut;

use crate::gpu::flusher::Flusher;

/// The thread that forwards CUPTI's records, and hands CUPTI over to other tools.
pub static FLUSHER: Flusher = Flusher::new();

/// Has the last flush come before the end of all that exists by now.
pub fn await_exit() {
    extern "C" fn end_flusher(_: *mut c_void) {
        FLUSHER.end();
    }
    unsafe extern "C" {
        fn __cxa_atexit(
            run: extern "C" fn(*mut c_void),
            data: *mut c_void,
            owner: *mut c_void,
        ) -> c_int;
    }
    // SAFETY: the handler is static, as the agent is never unloaded.
    unsafe { __cxa_atexit(end_flusher, null_mut(), null_mut()) };
}
