//! The table through which processes that have nothing to record make themselves known.
//!
//! Joining the recorder costs a process a socket, a memory file and their teardown, which is about
//! as much as a `fork`. Most short processes, such as a shell's commands, never write a record. The
//! recorder needs only their command, rank and exit status, and those fit in a slot of one table
//! that the whole run shares. A process image that has a slot and no rings is called *idle*.
//!
//! ```text
//! FREE ──the agent claims──► WRITING ──it has filled the slot──► PUBLISHED
//!   ▲                                                                │
//!   └──the image has ended, or has joined── TAKEN ◄──the recorder has read it
//! ```
//!
//! Every process of the run can write anywhere in the table, so the recorder trusts none of it.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

/// How many images can be idle at once. Any more join the recorder.
pub const SLOTS: usize = 256;
/// The longest identity that a slot holds. An image with a longer one joins the recorder.
pub const IDENTITY_BYTES: usize = 960;

const FREE: u8 = 0;
const WRITING: u8 = 1;
const PUBLISHED: u8 = 2;
const TAKEN: u8 = 3;

/// The whole of the shared file. Low slots are claimed first, so that few of its pages are touched.
#[repr(C)]
pub struct ProcessTable {
    /// Set by the recorder before it sleeps; cleared by the process that wakes it.
    asleep: AtomicU32,
    /// The bits in [`crate::shared::left_out`] that apply to any idle image.
    pub left_out: AtomicU32,
    states: [AtomicU8; SLOTS],
    /// What each idle image has said.
    pub slots: [Slot; SLOTS],
}

/// One idle process image.
#[repr(C)]
pub struct Slot {
    /// When the image started.
    pub start_ticks: AtomicU64,
    /// Zero until it calls `exit`. Then the time of that, or [`crate::shared::UNTIMED_EXIT`].
    pub exit_ticks: AtomicU64,
    /// The status passed to `exit`. Valid once `exit_ticks` is not zero.
    pub exit_code: AtomicU32,
    /// The error number, if it came to have something to record and could not join.
    pub join_error: AtomicU32,
    /// Its process's id, in the recorder's PID namespace.
    pub pid: AtomicU32,
    /// Its parent's id.
    pub parent_pid: AtomicU32,
    /// Not zero if it is a copy of its parent, and not a new program.
    pub is_fork: AtomicU32,
    /// How much of `identity` is filled.
    pub identity_bytes: AtomicU32,
    /// The kernel's name for its main thread.
    pub thread_name: [AtomicU8; 16],
    /// Laid out as the payload of [`crate::handshake::Step::Hello`].
    pub identity: [AtomicU8; IDENTITY_BYTES],
}

/// The agent's side.
impl ProcessTable {
    /// Reserves a free slot for the caller to fill, and returns its index.
    #[inline]
    pub fn claim(&self) -> Option<usize> {
        self.states.iter().position(|state| {
            state.load(Relaxed) == FREE
                && state
                    .compare_exchange(FREE, WRITING, Acquire, Relaxed)
                    .is_ok()
        })
    }

    /// Hands a filled slot to the recorder.
    #[inline]
    pub fn publish(&self, index: usize) {
        if let Some(state) = self.states.get(index) {
            state.store(PUBLISHED, SeqCst);
        }
    }

    /// Whether the recorder has read a slot of this process, and so watches it.
    #[inline]
    pub fn has_taken(&self, pid: u32) -> bool {
        let mut all = self.states.iter().zip(&self.slots);
        all.any(|(state, slot)| state.load(Relaxed) == TAKEN && slot.pid.load(Relaxed) == pid)
    }

    /// Whether the recorder sleeps, and it falls to the caller to wake it.
    #[inline]
    pub fn must_wake(&self) -> bool {
        self.asleep.swap(0, SeqCst) != 0
    }
}

/// The recorder's side.
impl ProcessTable {
    /// The slots that have been published and not yet taken.
    pub fn published(&self) -> impl Iterator<Item = usize> {
        (0..SLOTS).filter(|index| self.states[*index].load(SeqCst) == PUBLISHED)
    }

    /// Notes that a published slot has been read. It stays its image's own.
    pub fn take(&self, index: usize) {
        self.states[index].store(TAKEN, Relaxed);
    }

    /// Gives a taken slot up to the next image.
    pub fn free(&self, index: usize) {
        self.slots[index].pid.store(0, Relaxed);
        self.states[index].store(FREE, Release);
    }

    /// Asks to be woken for the next slot. Returns false if one is waiting already.
    pub fn may_sleep(&self) -> bool {
        self.asleep.store(1, SeqCst);
        self.published().next().is_none()
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use std::boxed::Box;

    use super::*;

    fn table() -> Box<ProcessTable> {
        // SAFETY: the table holds only atomic integers, for which zero is valid.
        unsafe { Box::new_zeroed().assume_init() }
    }

    #[test]
    fn a_slot_is_not_claimed_again_until_it_is_freed() {
        let table = table();
        for index in 0..SLOTS {
            assert_eq!(table.claim(), Some(index));
        }
        table.publish(7);
        assert!(table.published().eq([7]));
        table.take(7);
        assert_eq!((table.published().next(), table.claim()), (None, None));
        table.free(7);
        assert_eq!(table.claim(), Some(7));
    }

    #[test]
    fn the_recorder_never_sleeps_through_a_published_slot() {
        let table = table();
        table.publish(0);
        assert!(!table.must_wake(), "it is awake");
        assert!(!table.may_sleep());
        table.take(0);
        assert!(table.may_sleep());
        assert!(table.must_wake(), "the first to ask wakes it");
        assert!(!table.must_wake());
    }
}
