//! Lets a recorder outlive a launcher's kill.
//!
//! When one rank aborts, MPICH, Open MPI and torchrun kill the process group of every rank. A
//! recorder in that group would lose the end of its trace and leave its spool behind. The process
//! that the launcher started often leads its session, and so cannot leave the group. It therefore
//! forks, and stays as a proxy that passes signals and the exit status on. Its child starts the
//! program in that group, and then records from a group of its own.

use std::io;
use std::ptr::null_mut;

use libc::{SIGALRM, SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};

use crate::launch::{die_of, set_of};
use crate::proc::Stat;

/// The signals that the proxy waits for. It passes on all but the last.
const AWAITED: [i32; 9] =
    [SIGTERM, SIGINT, SIGHUP, SIGUSR1, SIGUSR2, SIGQUIT, SIGALRM, SIGCONT, SIGCHLD];

/// Shows that this process is a recorder with a proxy.
pub struct Proxy(());

impl Proxy {
    /// Forks, and returns only in the recorder. Call it before starting any thread.
    ///
    /// It does nothing in the foreground of a terminal, where a shell does the job control, or in
    /// the first process of a container, which nothing there outlives. Nor does it if `fork` fails.
    pub fn start() -> Option<Self> {
        if std::process::id() == 1 || is_in_foreground() {
            return None;
        }
        // SAFETY: there is one thread, so the child may do anything. The signals that are blocked
        // here stay pending until the proxy or the recorder takes them.
        let recorder = unsafe {
            // An ignored SIGCHLD would discard the recorder's exit status.
            libc::signal(SIGCHLD, libc::SIG_DFL);
            libc::sigprocmask(libc::SIG_BLOCK, &set_of(&AWAITED), null_mut());
            libc::fork()
        };
        match recorder {
            -1 => None,
            0 => Some(Self(())),
            _ => end_as(relay_until_end(recorder)),
        }
    }

    /// Moves the recorder out of the launcher's reach. Call it once the program has started.
    pub fn leave_group(self) -> io::Result<()> {
        Ok(rustix::process::setpgid(None, None)?)
    }
}

fn is_in_foreground() -> bool {
    const GROUP_FIELD: usize = 5;
    const FOREGROUND_GROUP_FIELD: usize = 8;
    Stat::of(std::process::id())
        .is_some_and(|stat| stat.number(GROUP_FIELD) == stat.number(FOREGROUND_GROUP_FIELD))
}

/// Returns the recorder's wait status.
fn relay_until_end(recorder: libc::pid_t) -> i32 {
    let (awaited, mut status) = (set_of(&AWAITED), 0);
    // SAFETY: the calls take numbers and our own variables, and an unreaped child keeps its pid.
    unsafe {
        loop {
            match libc::sigwaitinfo(&awaited, null_mut()) {
                -1 => {}
                SIGCHLD => {
                    if libc::waitpid(recorder, &mut status, libc::WNOHANG) == recorder {
                        return status;
                    }
                }
                signal => _ = libc::kill(recorder, signal),
            }
        }
    }
}

/// Ends the proxy in the way that the recorder has ended.
fn end_as(status: i32) -> ! {
    if libc::WIFSIGNALED(status) {
        die_of(libc::WTERMSIG(status));
        std::process::exit(128 + libc::WTERMSIG(status));
    }
    std::process::exit(libc::WEXITSTATUS(status))
}
