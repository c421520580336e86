//! The part of a process's tie to the recorder that writers and waiting threads need: the header of
//! the shared memory, and whom to wake. [`super::process`] sets it up, and adds the rings.

use core::ptr::null_mut;
use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64};

use kymo_abi::shared::{DOORBELL_SIGNAL, Header};

use crate::core::idle;
use crate::core::sys::{self, syscall};

/// The state in a forked child, where the kernel has wiped the link to zero.
pub const FORKED: u32 = 0;
/// A thread of that child is joining the recorder.
pub const JOINING: u32 = 1;
/// The process is known to the recorder, and has shared memory.
pub const JOINED: u32 = 2;
/// The forked child could not join.
pub const FAILED: u32 = 3;

/// One process's tie to one recorder.
pub struct Link {
    /// [`FORKED`], [`JOINING`], [`JOINED`] or [`FAILED`].
    pub state: AtomicU32,
    pub pid: u32,
    pub recorder_pid: u32,
    /// Whether the kernel wipes the link in a forked child. If not, every event has to check the
    /// pid.
    pub wiped_on_fork: bool,
    header: *const Header,
    /// One more than the heartbeat at which a writer last gave up on the recorder.
    gave_up_at: AtomicU64,
}

/// The link in use. It always lies at the start of a `Process`, which is never unmapped.
pub static CURRENT: AtomicPtr<Link> = AtomicPtr::new(null_mut());

/// The link, unless the caller only borrows the process's memory, as a `vfork` child does.
pub fn joined() -> Option<&'static Link> {
    // SAFETY: a published link is never unmapped.
    let link = unsafe { CURRENT.load(Acquire).as_ref()? };
    link.is_joined().then_some(link)
}

/// Whether the mapping at this address is the one that holds the link.
pub fn is_state_at(address: usize) -> bool {
    CURRENT.load(Relaxed) as usize == address
}

/// The shared header, without a system call. `None` in a forked child until it has joined.
#[inline(always)]
pub fn header() -> Option<&'static Header> {
    // SAFETY: a published link is never unmapped.
    let link = unsafe { CURRENT.load(Acquire).as_ref()? };
    (link.wiped_on_fork && link.state.load(Acquire) == JOINED).then(|| link.header())
}

/// Whether a window is open or near. Each GPU launch asks, so it takes no system call.
#[inline(always)]
pub fn is_awake() -> bool {
    let header = header().or_else(|| Some(joined()?.header()));
    header.is_some_and(|header| header.resting.load(Relaxed) == 0)
}

/// Tells the recorder one of the reasons in [`kymo_abi::shared::left_out`]. It takes no system call
/// and no ring, so it works in a sandbox and in a `vfork` child.
pub fn note_left_out(reason: u32) {
    match header() {
        Some(header) => _ = header.left_out.fetch_or(reason, Relaxed),
        None => idle::note_left_out(reason),
    }
}

impl Link {
    /// The link of the calling process, which has just joined.
    pub fn new(header: &'static Header, recorder_pid: u32, wiped_on_fork: bool) -> Self {
        Self {
            state: AtomicU32::new(JOINED),
            pid: sys::pid(),
            recorder_pid,
            wiped_on_fork,
            header,
            gave_up_at: AtomicU64::new(0),
        }
    }

    /// Whether the calling process has joined through this link.
    pub fn is_joined(&self) -> bool {
        self.state.load(Acquire) == JOINED && self.pid == sys::pid()
    }

    /// The header of the memory that is shared with the recorder.
    pub fn header(&self) -> &'static Header {
        // SAFETY: a joined process maps the header for good.
        unsafe { &*self.header }
    }

    /// The recorder's id, or zero if it is outside this PID namespace.
    pub fn recorder_pid(&self) -> u32 {
        self.recorder_pid
    }

    /// Whether no window is open or near.
    pub fn is_resting(&self) -> bool {
        self.header().resting.load(Relaxed) != 0
    }

    /// Stops waiting for the recorder, until it shows a sign of life.
    pub fn give_up(&self) {
        self.gave_up_at
            .store(self.header().heartbeat.load(Relaxed) + 1, Relaxed);
    }

    pub fn has_given_up(&self) -> bool {
        self.gave_up_at.load(Relaxed) == self.header().heartbeat.load(Relaxed) + 1
    }

    /// Wakes the recorder if it sleeps.
    pub fn ring_doorbell(&self) {
        if self.recorder_pid != 0 && self.header().asleep.swap(0, Relaxed) != 0 {
            // SAFETY: the signal is ignored by default, so a reused pid comes to no harm.
            let _ = unsafe { syscall!(SYS_kill, self.recorder_pid, DOORBELL_SIGNAL) };
        }
    }
}
