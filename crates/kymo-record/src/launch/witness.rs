//! Tells a signal sent to Kymo alone from one sent to its whole process group.
//!
//! The kernel does not say which it was. So a child in the same group blocks the same signals, and
//! answers whether it has one pending too.

use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use super::inherited;
use super::signals::set_of;

pub struct Witness {
    pid: libc::pid_t,
    socket: UnixStream,
}

impl Witness {
    /// Call it with the signals blocked, and before any thread starts.
    pub fn start() -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_read_timeout(Some(Duration::from_secs(1)))?;
        // SAFETY: there is one thread, and the child ends without returning.
        match unsafe { libc::fork() } {
            -1 => Err(io::Error::last_os_error()),
            0 => {
                drop(socket);
                answer(theirs)
            }
            pid => Ok(Self { pid, socket }),
        }
    }

    /// Whether the group has had `signal` since the last such question.
    pub fn saw(&mut self, signal: i32) -> bool {
        let mut reply = [0];
        let asked = self.socket.write_all(&[signal as u8]);
        asked.and_then(|()| self.socket.read_exact(&mut reply)).is_ok() && reply == [signal as u8]
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        // SAFETY: it is our child, and only this reaps it.
        unsafe {
            libc::kill(self.pid, libc::SIGKILL);
            libc::waitpid(self.pid, std::ptr::null_mut(), 0);
        }
    }
}

fn answer(mut socket: UnixStream) -> ! {
    // SAFETY: this process uses nothing but `socket` from here on.
    unsafe {
        // `pkill kymo` must not reach it, or that signal would pass for the group's.
        libc::prctl(libc::PR_SET_NAME, c"signal-witness".as_ptr());
        inherited::retitle(b"signal-witness");
        (0..3).filter(|stream| *stream != socket.as_raw_fd()).for_each(|it| _ = libc::close(it));
        let mut asked = [0];
        while socket.read_exact(&mut asked).is_ok() {
            let at_once = libc::timespec { tv_sec: 0, tv_nsec: 0 };
            let taken =
                libc::sigtimedwait(&set_of(&[asked[0].into()]), std::ptr::null_mut(), &at_once);
            let _ = socket.write_all(&[taken as u8]);
        }
        libc::_exit(0)
    }
}
