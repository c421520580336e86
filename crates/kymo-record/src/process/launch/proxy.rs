//! A process that stands between the *recorder* (the `kymo` process that stores a recording) and its parent,
//! and takes what would hurt the recorder.
//!
//! The process that was started forks, and stays as a proxy that passes signals and the exit status on.
//!
//! - When one rank aborts, MPICH, Open MPI and torchrun kill the process group of every rank. A
//!   recorder in that group would lose the end of its trace and leave its spool behind. The process
//!   that the launcher started often leads its session, and so cannot leave the group. Its child
//!   starts the program in that group, and then records from a group of its own.
//! - When the program stops, a shell must see its own child stop. A recorder that stopped would lose
//!   the events of the program's children that run on. So on a terminal the proxy stops instead.
//!   A recorder that calls `exec` on itself, for the next run of a series, keeps that proxy.

use std::os::unix::process::parent_id;
use std::process::Command;
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::{env, io};

use kymo_linux::proc;
use kymo_linux::signals::set_of;
use libc::{SIGALRM, SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};

use super::own_signals::{STOP_SIGNALS, die_of};
use super::witness::Witness;

const RELAYED: [i32; 8] = [
    SIGTERM, SIGINT, SIGHUP, SIGUSR1, SIGUSR2, SIGQUIT, SIGALRM, SIGCONT,
];

/// Tells the recorder of the next run of a series the pid of the proxy that it already has.
const KEPT_PROXY_VARIABLE: &str = "_KYMO_PROXY";

/// The pid of this process's proxy, if that stands before a shell.
static SHELL_PROXY: OnceLock<libc::pid_t> = OnceLock::new();

/// The recorder's handle on its proxy.
#[derive(Clone, Copy)]
pub struct Proxy {
    pid: libc::pid_t,
    parent: Parent,
}

/// Who has started the proxy.
#[derive(Clone, Copy, PartialEq)]
enum Parent {
    Launcher,
    Shell,
}

impl Proxy {
    /// Forks if a proxy is needed, and returns only in the recorder. Call it before starting any thread.
    ///
    /// The first process of a container has none, as nothing there outlives it and it cannot stop.
    pub fn start(is_rank: bool) -> Option<Self> {
        let proxy = Self::inherit().or_else(|| Self::fork(is_rank))?;
        if proxy.parent == Parent::Shell {
            let _ = SHELL_PROXY.set(proxy.pid);
        }
        Some(proxy)
    }

    /// Lets `next`, which is about to replace this recorder, keep its proxy. A launcher's proxy
    /// cannot be kept, as the next program would start outside the launcher's group.
    pub fn hand_over(next: &mut Command) {
        if let Some(pid) = SHELL_PROXY.get() {
            next.env(KEPT_PROXY_VARIABLE, pid.to_string());
        }
    }

    /// The proxy that the last run's recorder has handed over, if it is still there.
    fn inherit() -> Option<Self> {
        let text = env::var(KEPT_PROXY_VARIABLE).ok()?;
        // SAFETY: there is one thread, so nothing else reads the environment.
        unsafe { env::remove_var(KEPT_PROXY_VARIABLE) };
        let pid = text.parse::<u32>().ok().filter(|pid| *pid == parent_id())?;
        Some(Self {
            pid: pid as libc::pid_t,
            parent: Parent::Shell,
        })
    }

    fn fork(is_rank: bool) -> Option<Self> {
        let pid = std::process::id() as libc::pid_t;
        let parent = if is_rank && !is_in_foreground() {
            Parent::Launcher
        } else {
            Parent::Shell
        };
        if pid == 1 || parent == Parent::Shell && !has_terminal() {
            return None;
        }
        let mut awaited = [&RELAYED[..], &[SIGCHLD]].concat();
        if parent == Parent::Shell {
            awaited.extend(STOP_SIGNALS);
            awaited.push(stop_request());
        }
        let awaited = set_of(&awaited);
        // SAFETY: there is one thread, so the child may do anything. The signals that are blocked
        // here stay pending until the proxy or the recorder takes them.
        let recorder = unsafe {
            // An ignored SIGCHLD would discard the recorder's exit status.
            libc::signal(SIGCHLD, libc::SIG_DFL);
            libc::sigprocmask(libc::SIG_BLOCK, &awaited, null_mut());
            libc::fork()
        };
        match recorder {
            -1 => None,
            0 => Some(Self { pid, parent }),
            _ => {
                let witness = (parent == Parent::Shell)
                    .then(Witness::start)
                    .and_then(Result::ok);
                end_as(relay_until_end(recorder, &awaited, witness))
            }
        }
    }

    /// Moves the recorder out of a launcher's reach. Call it once the program has started.
    pub fn leave_group(self) -> io::Result<()> {
        if self.parent == Parent::Launcher {
            rustix::process::setpgid(None, None)?;
        }
        Ok(())
    }

    /// Has the proxy stop as `signal` has stopped `program`, if a shell is watching it.
    pub fn stop_with(self, program: u32, signal: i32) {
        let request = (program as usize) << 8 | signal as usize;
        // SAFETY: these take only numbers. The pid is the proxy's for as long as that is our parent.
        unsafe {
            if self.parent == Parent::Shell && libc::getppid() == self.pid {
                libc::sigqueue(
                    self.pid,
                    stop_request(),
                    libc::sigval {
                        sival_ptr: request as _,
                    },
                );
            }
        }
    }
}

/// The signal of [`Proxy::stop_with`]. Its value has the program's pid, and below that the stop signal.
fn stop_request() -> i32 {
    libc::SIGRTMIN()
}

/// Whether this process has a controlling terminal, and so perhaps a shell that watches it.
pub fn has_terminal() -> bool {
    let terminal = proc::stat(std::process::id()).map(|stat| stat.tty_nr);
    terminal.is_some_and(|device| device != 0)
}

fn is_in_foreground() -> bool {
    proc::stat(std::process::id()).is_some_and(|stat| stat.pgrp == stat.tpgid)
}

/// Returns the recorder's wait status. There is a `witness` if the recorder stays in this group.
fn relay_until_end(
    recorder: libc::pid_t,
    awaited: &libc::sigset_t,
    mut witness: Option<Witness>,
) -> i32 {
    loop {
        // SAFETY: a zeroed struct is valid, and the call only fills it. Its fields are integers.
        let (signal, sender, value) = unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            (
                libc::sigwaitinfo(awaited, &mut info),
                info.si_pid(),
                info.si_value().sival_ptr as usize,
            )
        };
        if signal == SIGCHLD {
            let mut status = 0;
            // SAFETY: the call only fills `status`.
            if unsafe { libc::waitpid(recorder, &mut status, libc::WNOHANG | libc::WUNTRACED) }
                != recorder
            {
                continue;
            } else if !libc::WIFSTOPPED(status) {
                return status;
            } else if let Some(witness) = &mut witness {
                // Ctrl-Z stops the recorder itself during the exports that follow a run.
                witness.stop_along_with(recorder as u32, libc::WSTOPSIG(status));
            }
        } else if signal == stop_request() {
            if let Some(witness) = witness.as_mut().filter(|_| sender == recorder) {
                witness.stop_along_with((value >> 8) as u32, value as u8 as i32);
            }
        } else if signal > 0 {
            let is_settled =
                |witness: &mut Witness| sender as u32 == witness.pid() || witness.saw(signal);
            if !witness.as_mut().is_some_and(is_settled) {
                // SAFETY: it takes only numbers, and an unreaped child keeps its pid.
                unsafe { libc::kill(recorder, signal) };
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
