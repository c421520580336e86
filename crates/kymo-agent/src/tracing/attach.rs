//! Joins a recorder that has loaded the agent into a running process, or has come back to it.

use core::ffi::{CStr, c_char, c_int};
use core::ptr::null_mut;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{Acquire, Release};

use crate::core::text::Text;
use crate::core::{idle, process, sys, thread};
use crate::tracing::patching;

type Name = Text<108>;

/// Each recorder's has memory of its own, as a child that is being forked may read the last one.
static SOCKET_NAME: AtomicPtr<Name> = AtomicPtr::new(null_mut());

pub fn socket_name() -> Option<&'static [u8]> {
    // SAFETY: a published name is never changed or unmapped.
    unsafe { SOCKET_NAME.load(Acquire).as_ref().map(Name::as_bytes) }
}

/// See `kymo_abi::handshake::ATTACH_FUNCTION`.
#[unsafe(no_mangle)]
unsafe extern "C" fn kymo_attach(socket: *const c_char) -> c_int {
    let mut result = Err(libc::EAGAIN);
    thread::inside_agent(|thread| {
        thread.interrupts.mark_borrowed();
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
    if earlier.is_some_and(|it| it.has_recorder()) {
        return Err(libc::EBUSY);
    }
    // SAFETY: the mapping is new, and a zeroed `Text` is empty.
    let name = unsafe { &mut *(sys::map_private(0, size_of::<Name>())? as *mut Name) };
    name.push(socket).ok_or(libc::ENAMETOOLONG)?;
    SOCKET_NAME.store(name, Release);
    idle::leave_table();
    let (process, connection) = process::join(false)?;
    earlier.inspect(|earlier| earlier.retire());
    patching::offer_all(&connection, process, true);
    Ok(())
}
