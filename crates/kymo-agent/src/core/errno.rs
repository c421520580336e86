//! The `errno` of libc, for hooks that stand in for its functions.

use core::ffi::c_int;

/// Fails as a libc function does.
pub fn fail(error: c_int) -> c_int {
    // SAFETY: libc gives each thread a valid `errno`.
    unsafe { *libc::__errno_location() = error };
    -1
}

/// The error with which the last libc function has failed.
pub fn last_error() -> c_int {
    // SAFETY: libc gives each thread a valid `errno`.
    unsafe { *libc::__errno_location() }
}
