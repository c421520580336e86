//! Joins a recorder that has loaded the agent into a running process, or has come back to it.

use core::ffi::{CStr, c_char, c_int};

use crate::core::{connection, idle, interrupts, process, sys, thread};
use crate::tracing::patching;

/// See `kymo_abi::handshake::ATTACH_FUNCTION`.
#[unsafe(no_mangle)]
unsafe extern "C" fn kymo_attach(socket: *const c_char) -> c_int {
    let mut result = Err(libc::EAGAIN);
    thread::inside_agent(|_| {
        interrupts::of_this_thread().mark_borrowed();
        // SAFETY: the recorder passes a C string.
        result = join(unsafe { CStr::from_ptr(socket) }.to_bytes());
    });
    result.err().unwrap_or(0)
}

fn join(socket: &[u8]) -> sys::Result<()> {
    // An idle image finds out in this way whether the recorder that launched it is still there.
    if idle::is_published() {
        process::recording();
    }
    let earlier = process::joined();
    if earlier.is_some_and(|process| process.has_recorder()) {
        return Err(libc::EBUSY);
    }
    connection::switch_to(socket)?;
    idle::leave_table();
    let (process, connection) = process::join(false)?;
    if let Some(earlier) = earlier {
        earlier.retire();
    }
    patching::offer_all(&connection, process, true);
    Ok(())
}
