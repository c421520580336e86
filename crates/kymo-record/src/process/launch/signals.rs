//! [`Signals`] passes the signals that Kymo gets on to the profiled program, so that each reaches it exactly
//! once.
//!
//! A signal for the whole process group, such as Ctrl-C, has reached the program by itself. One for Kymo alone
//! has not. The [`Witness`] tells the two apart.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, FromRawFd};
use std::time::{Duration, Instant};

use kymo_abi::shared::{DOORBELL_SIGNAL, ENDING_SIGNALS};
use kymo_linux::signals::set_of;
use libc::{SIGALRM, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};

use super::own_signals::{STOP_SIGNALS, allow_interrupts};
use super::proxy::{Proxy, has_terminal};
use super::witness::Witness;

const FORWARDED: [i32; 7] = [SIGTERM, SIGINT, SIGHUP, SIGUSR1, SIGUSR2, SIGQUIT, SIGALRM];
/// How long a signal is held, for a sender that goes process by process, as `timeout` and batch systems do.
const GRACE: Duration = Duration::from_millis(20);

/// A signal that will be forwarded, unless the program turns out to have got it too.
struct HeldSignal {
    signal: i32,
    due: Instant,
}

/// The recorder's signals, which are blocked and read from a queue.
pub struct Signals {
    /// Readable on any of these signals, on a child's end, and on an agent's doorbell.
    queue: File,
    witness: Witness,
    /// The witness's process group, which the recorder of a rank leaves.
    group: libc::pid_t,
    held: Vec<HeldSignal>,
    last_interrupt: Option<Instant>,
    proxy: Option<Proxy>,
}

impl Signals {
    /// For a recorder that will start the program. Stops and continuations are forwarded too, so
    /// that the program decides whether the job stops.
    pub fn take_over_as_parent(proxy: Option<Proxy>) -> io::Result<Self> {
        Self::take(&[&STOP_SIGNALS[..], &[SIGCONT]].concat(), proxy)
    }

    /// For a recorder that attaches, and is a job of its own.
    pub fn take_over() -> io::Result<Self> {
        Self::take(&[], None)
    }

    fn take(job_control: &[i32], proxy: Option<Proxy>) -> io::Result<Self> {
        let set = set_of(
            &[
                &FORWARDED[..],
                job_control,
                &[libc::SIGCHLD, DOORBELL_SIGNAL],
            ]
            .concat(),
        );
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
        // SAFETY: it takes nothing, and cannot fail.
        let group = unsafe { libc::getpgrp() };
        Ok(Self {
            queue,
            witness: Witness::start()?,
            group,
            held: Vec::new(),
            last_interrupt: None,
            proxy,
        })
    }

    /// The descriptor that is readable when a signal has come.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.queue.as_fd()
    }

    /// When [`Self::forward`] next has something to do.
    pub fn deadline(&self) -> Option<Instant> {
        self.held.first().map(|held| held.due)
    }

    /// Whether one of the signals has come that would be forwarded.
    pub fn has_any(&mut self) -> bool {
        self.collect();
        !self.held.is_empty()
    }

    /// The time since the last of the [`ENDING_SIGNALS`], if one has come.
    pub fn since_interrupt(&self) -> Option<Duration> {
        self.last_interrupt.map(|time| time.elapsed())
    }

    fn collect(&mut self) {
        let mut bytes = [0; size_of::<libc::signalfd_siginfo>()];
        while self.queue.read_exact(&mut bytes).is_ok() {
            // SAFETY: the struct holds only integers, and has this size.
            let info: libc::signalfd_siginfo = unsafe { std::mem::transmute(bytes) };
            let signal = info.ssi_signo as i32;
            if ENDING_SIGNALS.contains(&signal) {
                self.last_interrupt = Some(Instant::now());
            }
            if is_job_control(signal) {
                // As in the kernel, a stop and a continuation cancel each other while pending.
                self.held.retain(|held| !is_job_control(held.signal));
            }
            let is_for_program = (is_job_control(signal) || FORWARDED.contains(&signal))
                && info.ssi_pid != self.witness.pid();
            if is_for_program && self.held.iter().all(|held| held.signal != signal) {
                self.held.push(HeldSignal {
                    signal,
                    due: Instant::now() + GRACE,
                });
            }
        }
    }

    /// Shows Kymo's parent that `signal` has stopped `child`, since a shell watches only Kymo.
    ///
    /// The child's children may run on, so the recorder should too, and its proxy stops in its place.
    /// Without a terminal, no shell waits for this.
    pub fn stop_with(&mut self, child: u32, signal: i32) {
        if let Some(proxy) = self.proxy {
            proxy.stop_with(child, signal);
        } else if has_terminal() {
            self.witness.stop_along_with(child, signal);
        }
    }

    /// Sends `child`, which has not been reaped, the signals that it did not get by itself.
    pub fn forward(&mut self, child: u32) {
        self.collect();
        for HeldSignal { signal, .. } in self.held.extract_if(.., |held| held.due <= Instant::now())
        {
            let went_to_group = self.witness.saw(signal);
            // SAFETY: these take only numbers, and an unreaped child keeps its pid.
            unsafe {
                if !went_to_group || libc::getpgid(child as i32) != self.group {
                    libc::kill(child as i32, signal);
                }
            }
        }
    }
}

fn is_job_control(signal: i32) -> bool {
    signal == SIGCONT || STOP_SIGNALS.contains(&signal)
}

impl Drop for Signals {
    /// Signals that were meant for the program are dropped.
    fn drop(&mut self) {
        let _ = self.queue.read_to_end(&mut Vec::with_capacity(4096));
        allow_interrupts();
    }
}
