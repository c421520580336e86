//! What Kymo inherited from its parent, noted before Rust's runtime changes it.

use std::ffi::{c_char, c_int};
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The dispositions that Rust's runtime or the recorder change.
const CHANGED: [c_int; 3] = [libc::SIGPIPE, libc::SIGCHLD, libc::SIGXFSZ];

struct Inherited {
    dispositions: [libc::sighandler_t; 3],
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
        let disposition = |signal| {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, null(), &mut action);
            action.sa_sigaction
        };
        let all = std::slice::from_raw_parts(arguments, count as usize);
        let extent = all.first().zip(all.last());
        Inherited {
            dispositions: CHANGED.map(disposition),
            mask,
            file_limit: getrlimit(Resource::Nofile),
            is_stream_closed: [0, 1, 2].map(|stream| libc::fcntl(stream, libc::F_GETFD) < 0),
            arguments: extent
                .map_or((0, 0), |(a, z)| (*a as usize, *z as usize + libc::strlen(*z))),
        }
    };
    let _ = INHERITED.set(inherited);
}

/// Puts it all back. For a child, just before `exec`.
pub fn restore() -> std::io::Result<()> {
    let Some(inherited) = INHERITED.get() else { return Ok(()) };
    // SAFETY: an inherited disposition is "default" or "ignore", and the child uses no stream.
    unsafe {
        for (signal, disposition) in CHANGED.into_iter().zip(inherited.dispositions) {
            libc::signal(signal, disposition);
        }
        for (stream, _) in (0..).zip(inherited.is_stream_closed).filter(|(_, closed)| *closed) {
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
    let Some(&Inherited { arguments: (start, end), .. }) = INHERITED.get() else { return };
    for (address, byte) in (start..end).zip(title.iter().chain(std::iter::repeat(&0))) {
        // SAFETY: the kernel lays the arguments out in one writable piece.
        unsafe { (address as *mut u8).write(*byte) };
    }
}
