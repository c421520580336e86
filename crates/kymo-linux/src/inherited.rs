//! What Kymo inherited from its parent, noted before Rust's runtime changes it.

use std::ffi::{c_char, c_int};
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// glibc takes it over when the first thread starts, and its own functions refuse to touch it.
const SIGSETXID: c_int = 33;
/// The dispositions that Rust's runtime, libc or the recorder change.
const CHANGED: [c_int; 4] = [libc::SIGPIPE, libc::SIGCHLD, libc::SIGXFSZ, SIGSETXID];

/// The kernel's `struct sigaction`.
type Action = [usize; 4];

struct Inherited {
    dispositions: [Action; 4],
    mask: libc::sigset_t,
    file_limit: Rlimit,
    /// Rust's runtime opens `/dev/null` in place of these.
    is_stream_closed: [bool; 3],
    /// The start and end of the memory that holds the arguments.
    arguments: (usize, usize),
}

static INHERITED: OnceLock<Inherited> = OnceLock::new();

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: unsafe extern "C" fn(c_int, *const *const c_char) = note;

unsafe extern "C" fn note(count: c_int, arguments: *const *const c_char) {
    // SAFETY: glibc passes constructors the arguments of `main`. Zeroed C structs are valid, and
    // the calls only fill them.
    let inherited = unsafe {
        let mut mask = std::mem::zeroed();
        libc::sigprocmask(libc::SIG_SETMASK, null(), &mut mask);
        let disposition = |signal: c_int| {
            let mut action = Action::default();
            libc::syscall(
                libc::SYS_rt_sigaction,
                signal,
                null::<Action>(),
                &raw mut action,
                8,
            );
            action
        };
        let all = std::slice::from_raw_parts(arguments, count as usize);
        let extent = all.first().zip(all.last());
        Inherited {
            dispositions: CHANGED.map(disposition),
            mask,
            file_limit: getrlimit(Resource::Nofile),
            is_stream_closed: [0, 1, 2].map(|stream| libc::fcntl(stream, libc::F_GETFD) < 0),
            arguments: extent.map_or((0, 0), |(a, z)| {
                (*a as usize, *z as usize + libc::strlen(*z))
            }),
        }
    };
    let _ = INHERITED.set(inherited);
}

/// Puts it all back. For a child, just before `exec`.
pub fn restore() -> std::io::Result<()> {
    let Some(inherited) = INHERITED.get() else {
        return Ok(());
    };
    // SAFETY: an inherited disposition is "default" or "ignore", and the child uses no stream.
    unsafe {
        for (signal, disposition) in CHANGED.into_iter().zip(inherited.dispositions) {
            libc::syscall(
                libc::SYS_rt_sigaction,
                signal,
                &raw const disposition,
                null::<Action>(),
                8,
            );
        }
        for (stream, _) in (0..)
            .zip(inherited.is_stream_closed)
            .filter(|(_, closed)| *closed)
        {
            libc::close(stream);
        }
        libc::sigprocmask(libc::SIG_SETMASK, &inherited.mask, null_mut());
    }
    let _ = setrlimit(Resource::Nofile, inherited.file_limit);
    Ok(())
}

/// Changes the command line that `ps` shows.
///
/// # Safety
/// The process never reads its arguments again.
pub unsafe fn retitle(title: &[u8]) {
    let Some(&Inherited {
        arguments: (start, end),
        ..
    }) = INHERITED.get()
    else {
        return;
    };
    for (address, byte) in (start..end).zip(title.iter().chain(std::iter::repeat(&0))) {
        // SAFETY: the kernel lays the arguments out in one writable piece.
        unsafe { (address as *mut u8).write(*byte) };
    }
}
