//! Passes signals on, so that each reaches the program exactly once.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, FromRawFd};
use std::time::{Duration, Instant};

use kymo_abi::shared::DOORBELL_SIGNAL;
use libc::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};

use super::witness::Witness;

const FORWARDED: [i32; 7] = [SIGTERM, SIGINT, SIGHUP, SIGUSR1, SIGUSR2, SIGQUIT, SIGALRM];
/// Time for a sender that goes process by process, as `timeout` and batch systems do.
const GRACE: Duration = Duration::from_millis(20);

pub struct Signals {
    /// Readable on any of these signals, on a child's end, and on an agent's doorbell.
    queue: File,
    witness: Witness,
    held: Vec<(i32, Instant)>,
}

pub fn set_of(signals: &[i32]) -> libc::sigset_t {
    // SAFETY: a zeroed set is empty, and `sigaddset` writes only to it.
    unsafe {
        let mut set = std::mem::zeroed();
        signals.iter().for_each(|signal| _ = libc::sigaddset(&mut set, *signal));
        set
    }
}

/// Ends the storing thread's sleep, from any other thread.
pub fn wake_recorder() {
    // SAFETY: it takes only numbers.
    unsafe { libc::kill(libc::getpid(), DOORBELL_SIGNAL) };
}

impl Signals {
    pub fn take_over() -> io::Result<Self> {
        let set = set_of(&[&FORWARDED[..], &[libc::SIGCHLD, DOORBELL_SIGNAL]].concat());
        // SAFETY: no handler is installed, and the descriptor is new.
        let queue = unsafe {
            // An ignored SIGCHLD would discard the exit status; SIGXFSZ becomes a failed write.
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
            libc::sigprocmask(libc::SIG_BLOCK, &set, std::ptr::null_mut());
            match libc::signalfd(-1, &set, libc::SFD_NONBLOCK | libc::SFD_CLOEXEC) {
                -1 => return Err(io::Error::last_os_error()),
                queue => File::from_raw_fd(queue),
            }
        };
        Ok(Self { queue, witness: Witness::start()?, held: Vec::new() })
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.queue.as_fd()
    }

    /// When [`Self::forward`] next has something to do.
    pub fn deadline(&self) -> Option<Instant> {
        self.held.first().map(|(_, due)| *due)
    }

    /// Whether one of the signals has come that would be forwarded.
    pub fn has_any(&mut self) -> bool {
        self.collect();
        !self.held.is_empty()
    }

    fn collect(&mut self) {
        let mut info = [0; size_of::<libc::signalfd_siginfo>()];
        while self.queue.read_exact(&mut info).is_ok() {
            let signal = i32::from(info[0]);
            if FORWARDED.contains(&signal) && self.held.iter().all(|(held, _)| *held != signal) {
                self.held.push((signal, Instant::now() + GRACE));
            }
        }
    }

    /// Sends `child`, which has not been reaped, the signals that it did not get by itself.
    pub fn forward(&mut self, child: u32) {
        self.collect();
        for (signal, _) in self.held.extract_if(.., |(_, due)| *due <= Instant::now()) {
            let went_to_group = self.witness.saw(signal);
            // SAFETY: these take only numbers, and an unreaped child keeps its pid.
            unsafe {
                if !went_to_group || libc::getpgid(child as i32) != libc::getpgrp() {
                    libc::kill(child as i32, signal);
                }
            }
        }
    }
}

impl Drop for Signals {
    /// Signals that were meant for the program are dropped.
    fn drop(&mut self) {
        let _ = self.queue.read_to_end(&mut Vec::with_capacity(4096));
        allow_interrupts();
    }
}

/// Lets the user interrupt what follows a recording. Each thread has a mask of its own.
pub fn allow_interrupts() {
    // SAFETY: only the mask changes.
    unsafe { libc::sigprocmask(libc::SIG_UNBLOCK, &set_of(&[SIGINT]), std::ptr::null_mut()) };
}
