//! Has the kernel signal one of the recorder's threads at each sample on one CPU.
//!
//! An event's wake-up threshold is fixed when it is opened, but `O_ASYNC` can change at any time.
//! So programs pay for these wake-ups only while somebody needs them.

use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::{Arc, Mutex, PoisonError, Weak};

/// The signal that is sent. The thread that asks for it must have blocked it.
pub const SAMPLE_SIGNAL: i32 = libc::SIGIO;

// From the kernel's `fcntl.h`. The `libc` crate has neither for glibc.
const F_SETOWN_EX: i32 = 15;
const F_OWNER_TID: i32 = 0;

/// The switch that makes one CPU's sampling events send [`SAMPLE_SIGNAL`] to a thread.
#[derive(Default)]
pub struct SampleSignal(Mutex<Senders>);

#[derive(Default)]
struct Senders {
    /// All events that sample on the CPU.
    events: Vec<Weak<OwnedFd>>,
    /// The system id of the thread that is signalled.
    receiver: Option<u32>,
    is_paused: bool,
}

impl SampleSignal {
    /// Adds an event that samples on the CPU. It is forgotten once it is closed.
    pub(super) fn add(&self, event: &Arc<OwnedFd>) {
        let mut senders = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if senders.receiver.is_some() && !senders.is_paused {
            direct(event, senders.receiver);
        }
        if senders.events.len().is_power_of_two() {
            senders.events.retain(|event| event.strong_count() > 0);
        }
        senders.events.push(Arc::downgrade(event));
    }

    /// Signals the thread with this system id from now on.
    pub fn send_to(&self, tid: u32) {
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .set_receiver(Some(tid));
    }

    /// Pauses or resumes the signals. While paused, no signals are sent, whoever has asked for them.
    pub fn set_paused(&self, is_paused: bool) {
        let mut senders = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        senders.is_paused = is_paused;
        let receiver = senders.receiver;
        senders.set_receiver(receiver);
    }

    /// Ends the signals, unless another thread has asked for them since.
    pub fn stop_sending_to(&self, tid: u32) {
        let mut senders = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if senders.receiver == Some(tid) {
            senders.set_receiver(None);
        }
    }
}

impl Senders {
    fn set_receiver(&mut self, receiver: Option<u32>) {
        self.receiver = receiver;
        for event in self.events.iter().filter_map(Weak::upgrade) {
            direct(&event, receiver.filter(|_| !self.is_paused));
        }
    }
}

/// Makes an event signal the thread `receiver`, or nobody.
fn direct(event: &OwnedFd, receiver: Option<u32>) {
    // SAFETY: the descriptor is open, and `owner` is laid out as the `f_owner_ex` that is read.
    unsafe {
        if let Some(tid) = receiver {
            let owner = [F_OWNER_TID, tid as i32];
            if libc::fcntl(event.as_raw_fd(), F_SETOWN_EX, &raw const owner) < 0 {
                return;
            }
        }
        let flags = if receiver.is_some() { libc::O_ASYNC } else { 0 };
        libc::fcntl(event.as_raw_fd(), libc::F_SETFL, flags);
    }
}
