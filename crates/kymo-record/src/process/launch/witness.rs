//! Tells a signal sent to Kymo alone from one sent to its whole process group.
//!
//! The kernel does not say which it was. So a child in the same group blocks the same signals, and
//! answers whether it has one pending too.
//!
//! While Kymo is stopped along with its program, that child also watches the program. Someone may
//! continue or kill the program alone, and Kymo must then go on too.

use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use kymo_linux::signals::set_of;
use kymo_linux::{inherited, proc};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// A question is a signal's number. This byte instead comes before the pid of a program to watch.
const WATCH: u8 = 0;
const WATCH_PERIOD: Duration = Duration::from_millis(100);

/// The handle on that child.
pub struct Witness {
    pid: libc::pid_t,
    socket: UnixStream,
}

impl Witness {
    /// Forks the child. Call it with the signals blocked, and before any thread starts.
    pub fn start() -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_read_timeout(Some(Duration::from_secs(1)))?;
        let recorder = std::process::id() as libc::pid_t;
        // SAFETY: there is one thread, and the child ends without returning.
        match unsafe { libc::fork() } {
            -1 => Err(io::Error::last_os_error()),
            0 => {
                drop(socket);
                answer(theirs, recorder)
            }
            pid => Ok(Self { pid, socket }),
        }
    }

    /// The child's system id.
    pub fn pid(&self) -> u32 {
        self.pid as u32
    }

    /// Stops this process with `signal`, which has stopped `program`. It returns once either of the
    /// two has been continued.
    pub fn stop_along_with(&mut self, program: u32, signal: i32) {
        if self.watch(program).is_err() {
            return;
        }
        // SAFETY: only this thread's mask changes, and it is put back. No stop signal has a handler.
        unsafe {
            let mut mask = set_of(&[]);
            libc::raise(signal);
            libc::pthread_sigmask(libc::SIG_UNBLOCK, &set_of(&[signal]), &mut mask);
            libc::pthread_sigmask(libc::SIG_SETMASK, &mask, std::ptr::null_mut());
        }
        let _ = self.watch(0);
    }

    /// Has this process continued whenever `program` is not stopped. Zero ends that.
    fn watch(&mut self, program: u32) -> io::Result<()> {
        self.socket
            .write_all(&[&[WATCH][..], &program.to_ne_bytes()].concat())
    }

    /// Whether the group has had `signal` since the last such question.
    pub fn saw(&mut self, signal: i32) -> bool {
        let mut reply = [0];
        let asked = self.socket.write_all(&[signal as u8]);
        asked
            .and_then(|()| self.socket.read_exact(&mut reply))
            .is_ok()
            && reply == [signal as u8]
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

/// The life of the child, which answers questions until the recorder hangs up.
fn answer(mut socket: UnixStream, recorder: libc::pid_t) -> ! {
    // SAFETY: this process uses nothing but `socket` from here on.
    unsafe {
        // `pkill kymo` must not reach it, or that signal would pass for the group's.
        libc::prctl(libc::PR_SET_NAME, c"signal-witness".as_ptr());
        inherited::retitle(b"signal-witness");
        for stream in (0..3).filter(|stream| *stream != socket.as_raw_fd()) {
            libc::close(stream);
        }
        let mut asked = [0];
        while socket.read_exact(&mut asked).is_ok() {
            if asked == [WATCH] {
                watch_program(&mut socket, recorder);
                continue;
            }
            let at_once = libc::timespec {
                tv_sec: 0,
                tv_nsec: 0,
            };
            let taken =
                libc::sigtimedwait(&set_of(&[asked[0].into()]), std::ptr::null_mut(), &at_once);
            let _ = socket.write_all(&[taken as u8]);
        }
        libc::_exit(0)
    }
}

/// Reads a program's pid, and watches that program until Kymo sends more or ends.
fn watch_program(socket: &mut UnixStream, recorder: libc::pid_t) {
    let mut bytes = [0; 4];
    if socket.read_exact(&mut bytes).is_err() || bytes == [0; 4] {
        return;
    }
    let period = Timespec::try_from(WATCH_PERIOD).unwrap_or_default();
    while poll(&mut [PollFd::new(&socket, PollFlags::IN)], Some(&period)) == Ok(0) {
        if !proc::stat(u32::from_ne_bytes(bytes))
            .is_some_and(|stat| stat.state == 'T' || stat.state == 't')
        {
            // SAFETY: it takes only numbers. Kymo is alive, or the socket would have been closed.
            unsafe { libc::kill(recorder, libc::SIGCONT) };
        }
    }
}
