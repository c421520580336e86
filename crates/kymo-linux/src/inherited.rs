//! The process state that Kymo inherited from its parent, noted before `main` starts.
//!
//! A profiled program must start as if Kymo were not between it and its parent. Rust's runtime and
//! the recorder change signal dispositions, the signal mask, closed standard streams and the limit
//! on open files. A constructor here saves those first, and [`restore`] puts them back in the child.

use std::ffi::{c_char, c_int};
use std::io;
use std::ops::Range;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// A signal that glibc takes over when the first thread starts. Its `sigaction` refuses to touch
/// this one, so dispositions are read and written with the raw system call.
const SIGSETXID: c_int = 33;
/// The signals whose dispositions Rust's runtime, libc or the recorder change.
const CHANGED_SIGNALS: [c_int; 4] = [libc::SIGPIPE, libc::SIGCHLD, libc::SIGXFSZ, SIGSETXID];
/// The size of the kernel's signal set, which `rt_sigaction` wants to be told.
const KERNEL_SIGSET_BYTES: usize = 8;

/// The kernel's `struct sigaction`, which differs from glibc's.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct KernelSigaction {
    handler: usize,
    flags: usize,
    restorer: usize,
    mask: u64,
}

struct Inherited {
    /// The disposition of each of [`CHANGED_SIGNALS`].
    dispositions: [KernelSigaction; CHANGED_SIGNALS.len()],
    signal_mask: libc::sigset_t,
    file_limit: Rlimit,
    /// Whether stdin, stdout and stderr were closed. Rust's runtime opens `/dev/null` in their place.
    is_stream_closed: [bool; 3],
    /// The addresses of the memory that holds the command line.
    command_line: Range<usize>,
}

static INHERITED: OnceLock<Inherited> = OnceLock::new();

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: unsafe extern "C" fn(c_int, *const *const c_char) = save;

unsafe extern "C" fn save(count: c_int, arguments: *const *const c_char) {
    // SAFETY: glibc passes constructors the arguments of `main`. A zeroed signal set is valid, and
    // the calls change nothing, but only fill what they are given.
    let inherited = unsafe {
        let mut signal_mask = std::mem::zeroed();
        libc::sigprocmask(libc::SIG_SETMASK, null(), &mut signal_mask);
        let disposition = |signal: c_int| {
            let mut action = KernelSigaction::default();
            libc::syscall(
                libc::SYS_rt_sigaction,
                signal,
                null::<KernelSigaction>(),
                &raw mut action,
                KERNEL_SIGSET_BYTES,
            );
            action
        };
        let arguments = std::slice::from_raw_parts(arguments, count as usize);
        let command_line = match (arguments.first(), arguments.last()) {
            (Some(&first), Some(&last)) => first as usize..last as usize + libc::strlen(last),
            _ => 0..0,
        };
        Inherited {
            dispositions: CHANGED_SIGNALS.map(disposition),
            signal_mask,
            file_limit: getrlimit(Resource::Nofile),
            is_stream_closed: [0, 1, 2].map(|stream| libc::fcntl(stream, libc::F_GETFD) < 0),
            command_line,
        }
    };
    let _ = INHERITED.set(inherited);
}

/// Puts the inherited state back. Call it in a forked child, just before `exec`.
pub fn restore() -> io::Result<()> {
    let Some(inherited) = INHERITED.get() else {
        return Ok(());
    };
    // SAFETY: an inherited disposition is "default" or "ignore", so it points to no code. The child
    // uses no standard stream before its `exec`.
    unsafe {
        for (signal, disposition) in CHANGED_SIGNALS.into_iter().zip(inherited.dispositions) {
            libc::syscall(
                libc::SYS_rt_sigaction,
                signal,
                &raw const disposition,
                null::<KernelSigaction>(),
                KERNEL_SIGSET_BYTES,
            );
        }
        for (stream, was_closed) in (0..).zip(inherited.is_stream_closed) {
            if was_closed {
                libc::close(stream);
            }
        }
        libc::sigprocmask(libc::SIG_SETMASK, &inherited.signal_mask, null_mut());
    }
    let _ = setrlimit(Resource::Nofile, inherited.file_limit);
    Ok(())
}

/// Changes the command line that `ps` shows for this process.
///
/// # Safety
/// The process must never read its arguments again.
pub unsafe fn retitle(title: &[u8]) {
    let Some(inherited) = INHERITED.get() else {
        return;
    };
    for (index, address) in inherited.command_line.clone().enumerate() {
        let byte = title.get(index).copied().unwrap_or(0);
        // SAFETY: the kernel lays the arguments out in one writable piece.
        unsafe { (address as *mut u8).write(byte) };
    }
}
