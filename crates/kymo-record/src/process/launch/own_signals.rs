//! What the `kymo` process does to itself with signals: waking its main loop, taking Ctrl-C again after a
//! recording, and dying as its program has died.

use std::ptr::null_mut;

use kymo_abi::shared::DOORBELL_SIGNAL;
use kymo_linux::signals::set_of;
use libc::{SIGINT, SIGTSTP, SIGTTIN, SIGTTOU};

/// The signals that stop a process and can be blocked. A terminal sends each to a whole group.
pub const STOP_SIGNALS: [i32; 3] = [SIGTSTP, SIGTTIN, SIGTTOU];

/// Ends the sleep of the thread that stores the recording, from any other thread.
pub fn wake_recorder() {
    // SAFETY: these calls take only numbers.
    unsafe { libc::kill(libc::getpid(), DOORBELL_SIGNAL) };
}

/// Lets the user interrupt or stop what follows a recording. Each thread has a mask of its own.
pub fn allow_interrupts() {
    let allowed = set_of(&[&STOP_SIGNALS[..], &[SIGINT]].concat());
    // SAFETY: only the mask changes.
    unsafe { libc::sigprocmask(libc::SIG_UNBLOCK, &allowed, null_mut()) };
}

/// Kills this process with `signal`. It leaves no core file, which would replace the program's.
pub fn die_of(signal: i32) {
    // SAFETY: these take only numbers and a set, and nothing is left to do in this process.
    unsafe {
        libc::prctl(libc::PR_SET_DUMPABLE, 0);
        libc::signal(signal, libc::SIG_DFL);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &set_of(&[signal]), null_mut());
        libc::raise(signal);
    }
}
