//! Finds out whether it is safe to join under seccomp filters of which the agent has no copy, such
//! as those that a static launcher has set. A child makes the calls first, and may die of them.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use super::filters::{RECORDING_CALLS, filters};
use crate::core::sys::{self, SignalsBlocked, syscall};
use crate::core::text;

/// Room for the `status` file of a user who is in many groups.
const STATUS_BYTES: usize = 64 << 10;

/// How many filters there were when a child last survived.
static TRIED_COUNT: AtomicUsize = AtomicUsize::new(0);

/// Whether this thread would survive connecting to the recorder with this socket.
pub fn allow_joining(socket_name: &[u8]) -> bool {
    // SAFETY: the request only reads the thread's mode.
    if unsafe { syscall!(SYS_prctl, libc::PR_GET_SECCOMP) } == Ok(0) {
        return true;
    }
    // The recorder's own filters, such as a container's, let it make the same calls.
    let last_part = socket_name.rsplit(|byte| *byte == b'-').next();
    let known = last_part.and_then(text::parse_number).unwrap_or(0) + filters().count();
    let count = count_filters();
    if count.is_some_and(|count| count <= known.max(TRIED_COUNT.load(Relaxed))) {
        return true;
    }
    let has_survived = child_survives();
    if has_survived {
        TRIED_COUNT.store(count.unwrap_or(0), Relaxed);
    }
    has_survived
}

fn count_filters() -> Option<usize> {
    let address = sys::map_private(0, STATUS_BYTES).ok()?;
    // SAFETY: the mapping is new, of this size, and unused once it is unmapped.
    unsafe {
        let buffer = core::slice::from_raw_parts_mut(address as *mut u8, STATUS_BYTES);
        let length = sys::read_file(c"/proc/thread-self/status", buffer).unwrap_or(0);
        let count = kymo_abi::seccomp::filter_count(buffer.get(..length).unwrap_or_default());
        let _ = syscall!(SYS_munmap, address, STATUS_BYTES);
        count
    }
}

fn child_survives() -> bool {
    // No handler of the program's may run in the child.
    let _signals = SignalsBlocked::new();
    // SAFETY: the child has a copy of the memory, makes only calls that change nothing outside it,
    // and exits. It has no exit signal, so the program's own waits do not see it.
    unsafe {
        let Ok(child) = syscall!(SYS_clone, 0) else {
            return false;
        };
        if child == 0 {
            let _ = syscall!(SYS_prctl, libc::PR_SET_DUMPABLE, 0);
            for (number, arguments) in RECORDING_CALLS {
                let _ = sys::call(number, arguments);
            }
            loop {
                let _ = crate::core::arch::syscall(libc::SYS_exit_group, [0]);
            }
        }
        let mut status = -1;
        let _ = syscall!(SYS_wait4, child, &raw mut status, libc::__WALL);
        status == 0
    }
}
