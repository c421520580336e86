//! Lets the user's Ctrl-C, Ctrl-Z and `kill` through while the agent waits with signals blocked.
//!
//! A signal that has no handler takes effect at once. A handler cannot run inside the agent, so the
//! wait is given up for it soon, and what the agent waited to record is counted as lost.
//!
//! Another thread may run the handler, which often only asks the waiting thread to stop. That
//! thread then has nothing pending. But the recorder gets the user's signals too, so it looks
//! there.

use core::cell::Cell;
use core::ffi::{CStr, c_int};
use core::sync::atomic::Ordering::Relaxed;

use kymo_abi::shared::ENDING_SIGNALS;

use crate::core::arch::zeroed_thread_local;
use crate::core::sys::{self, syscall};
use crate::core::text::{Text, parse_hexadecimal};
use crate::core::{link, seccomp};

const FROM_USER: [c_int; 5] = [
    libc::SIGINT,
    libc::SIGQUIT,
    libc::SIGTERM,
    libc::SIGHUP,
    libc::SIGTSTP,
];
/// How long a handler is kept waiting. Most waits end sooner, and then lose nothing.
const MAX_DELAY_NS: u64 = 250_000_000;

/// One thread's state while it is inside the agent. All zero is a thread outside.
pub struct Interrupts {
    /// The signals that only the agent blocks, and not the program, as a kernel's mask.
    held_back: Cell<u64>,
    /// Whether the program's own mask is unknown, so that no signal may be unblocked.
    is_borrowed: Cell<bool>,
    /// When a signal was first found waiting for its handler, or zero.
    pending_since: Cell<u64>,
    /// When the thread first had to wait, or zero.
    waiting_since: Cell<u64>,
    /// The thread's latest `dlopen`, which enters the agent once for each library that it loads.
    load: Cell<Load>,
}

zeroed_thread_local! {
    /// The calling thread's state.
    unsafe pub fn of_this_thread() -> Interrupts = "kymo_interrupts";
}

#[derive(Clone, Copy)]
struct Load {
    /// The loader's count of all modules that it has ever added, which tells one load from the
    /// next.
    modules_added: u64,
    /// When its first library was offered to the recorder.
    start: u64,
    is_abandoned: bool,
}

impl Interrupts {
    pub fn enter(&self, programs_mask: u64) {
        self.held_back.set(!programs_mask);
    }

    /// For a thread that a tracer has borrowed, and has blocked all signals on.
    pub fn mark_borrowed(&self) {
        self.held_back.set(u64::MAX);
        self.is_borrowed.set(true);
    }

    pub fn leave(&self) {
        self.held_back.set(0);
        self.is_borrowed.set(false);
        self.pending_since.set(0);
        self.waiting_since.set(0);
    }

    /// Whether the thread may wait for the plan of a library. The waits of one `dlopen` count as
    /// one, or a library with many dependencies would delay the user's signal once for each of
    /// them.
    pub fn may_wait_in_load(&self, modules_added: u64) -> bool {
        let now = sys::now();
        if self.load.get().modules_added != modules_added {
            self.load.set(Load {
                modules_added,
                start: now,
                is_abandoned: false,
            });
        }
        let load = self.load.get();
        self.waiting_since.set(load.start);
        !load.is_abandoned && !self.is_overdue(now)
    }

    /// Notes that a wait of the current `dlopen` was given up, so that it makes no further one.
    pub fn abandon_load(&self) {
        self.load.set(Load {
            is_abandoned: true,
            ..self.load.get()
        });
    }

    /// Whether the wait has been long, and something outside this thread needs it to end.
    fn is_overdue(&self, now: u64) -> bool {
        if self.waiting_since.get() == 0 {
            self.waiting_since.set(now);
        }
        now.wrapping_sub(self.waiting_since.get()) >= MAX_DELAY_NS
            && (link::header().is_some_and(|header| header.interrupted.load(Relaxed) != 0)
                || seccomp::gate::is_closed()
                || is_pending_in_recorder().unwrap_or(false))
    }
}

/// Whether a recorder that has stalled has one of the [`ENDING_SIGNALS`] waiting for it.
fn is_pending_in_recorder() -> Option<bool> {
    let mut path = Text::<32>::EMPTY;
    path.try_push(b"/proc/").ok()?;
    path.try_push_number(link::joined()?.recorder_pid()).ok()?;
    path.try_push(b"/status").ok()?;
    let mut is_pending = false;
    // SAFETY: a text ends with a zero byte.
    sys::for_each_line::<32>(unsafe { CStr::from_ptr(path.as_ptr()) }, |line| {
        if let Some(mask) = line.strip_prefix(b"ShdPnd:\t").and_then(parse_hexadecimal) {
            is_pending = ENDING_SIGNALS
                .iter()
                .any(|signal| mask as u64 & bit(*signal) != 0);
        }
    });
    Some(is_pending)
}

fn bit(signal: c_int) -> u64 {
    1 << (signal - 1)
}

/// Whether the calling thread must give up its wait. Each wait asks at least every 100 ms.
pub fn must_end_wait() -> bool {
    let (state, mut pending) = (of_this_thread(), 0u64);
    if state.held_back.get() == 0 {
        return false;
    }
    // SAFETY: the kernel fills a set of 8 bytes.
    let _ = unsafe { syscall!(SYS_rt_sigpending, &raw mut pending, 8) };
    let mut needs_handler = false;
    for signal in FROM_USER {
        if pending & state.held_back.get() & bit(signal) == 0 {
            continue;
        }
        if state.is_borrowed.get() || has_handler(signal) {
            needs_handler = true;
        } else {
            let_through(signal);
        }
    }
    let now = sys::now();
    if state.is_overdue(now) {
        return true;
    }
    if !needs_handler {
        state.pending_since.set(0);
        return false;
    }
    if state.pending_since.get() == 0 {
        state.pending_since.set(now);
    }
    now.wrapping_sub(state.pending_since.get()) >= MAX_DELAY_NS
}

fn has_handler(signal: c_int) -> bool {
    // The kernel's `struct sigaction`, which starts with the handler.
    let mut action = [0usize; 4];
    // SAFETY: the call only fills `action`.
    let result = unsafe { syscall!(SYS_rt_sigaction, signal, 0, &raw mut action, 8) };
    let [handler, ..] = action;
    result.is_err() || ![libc::SIG_DFL, libc::SIG_IGN].contains(&handler)
}

/// The kernel then ends the process, stops it, or discards the signal.
fn let_through(signal: c_int) {
    let set = bit(signal);
    for change in [libc::SIG_UNBLOCK, libc::SIG_BLOCK] {
        // SAFETY: the set is the kernel's 8 bytes, and the mask ends as it was.
        let _ = unsafe { syscall!(SYS_rt_sigprocmask, change, &raw const set, 0, 8) };
    }
}

/// Polls `done` each millisecond, at most `millis` times, and returns its last answer.
pub fn wait_until(millis: u32, mut done: impl FnMut() -> bool) -> bool {
    for _ in 0..millis {
        if done() {
            return true;
        }
        if must_end_wait() {
            break;
        }
        sys::sleep_micros(1000);
    }
    done()
}
