//! A lock that gives a kernel a GPU to itself while its hardware counters are read, since those count
//! whatever runs. Each device has one, so devices never wait for each other.
//!
//! It is like a reader-writer lock: uncounted launches share the device, and a counted one has it
//! alone. But a counted launch returns at once and leaves its count *pending*, because its kernel may
//! wait for something that the same thread does next. Whoever next needs the device collects that count.

use core::sync::atomic::Ordering::{AcqRel, Acquire};

// The bits of a serialiser's state.
/// One thread has the device.
const HELD: u32 = 1 << 31;
/// A counted kernel may still run.
const PENDING: u32 = 1 << 30;
/// Nothing is counted any more, and nothing waits.
const OFF: u32 = 1 << 29;
/// The lower bits count the uncounted launches under way.
const LAUNCHES: u32 = OFF - 1;

/// An `AtomicU32`, or the stand-in for one with which a test checks all interleavings.
pub trait AtomicWord {
    /// Replaces the value with what `change` returns, unless that is `None`. Returns the old value.
    fn update(&self, change: impl FnMut(u32) -> Option<u32>) -> Result<u32, u32>;
}

impl AtomicWord for core::sync::atomic::AtomicU32 {
    fn update(&self, change: impl FnMut(u32) -> Option<u32>) -> Result<u32, u32> {
        self.fetch_update(AcqRel, Acquire, change)
    }
}

/// What a [`Serialiser`] needs of its device.
pub trait DeviceQueues {
    /// Lets a little time pass. Returns false once the caller has waited too long.
    fn pause(&mut self) -> bool;
    /// Waits until the work in all queues is done. Returns false if that takes too long.
    fn drain(&mut self) -> bool;
    /// Reads the pending count, whose kernel has ended.
    fn collect(&mut self);
}

/// On what terms a launch goes ahead.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Turn {
    /// The device is idle and the caller's, until [`Serialiser::leave`].
    Alone,
    /// No counted kernel runs or starts, until [`Serialiser::leave`].
    Shared,
    /// The serialiser is off.
    Free,
    /// This wait was too long, and has turned the serialiser off.
    TimedOut,
}

/// The lock of one device. Its word starts at zero.
pub struct Serialiser<W>(pub W);

impl<W: AtomicWord> Serialiser<W> {
    /// Waits until a launch may go ahead. [`Self::leave`] must follow the launch.
    pub fn enter(&self, is_counted: bool, queues: &mut impl DeviceQueues) -> Turn {
        loop {
            let share = |state| (!is_counted && state & !LAUNCHES == 0).then_some(state + 1);
            let state = match self.0.update(share) {
                Ok(_) => return Turn::Shared,
                Err(state) if state & OFF != 0 => return Turn::Free,
                Err(state) => state,
            };
            let can_try_again = if state & HELD != 0 || !self.try_hold(0) {
                queues.pause()
            } else if !self.settle(is_counted, queues) {
                false
            } else if is_counted {
                return Turn::Alone;
            } else {
                // An uncounted launch has held the device only to collect the pending count.
                self.change(|state| state & !HELD) & OFF == 0
            };
            if !can_try_again {
                return if self.switch_off() {
                    Turn::TimedOut
                } else {
                    Turn::Free
                };
            }
        }
    }

    /// Ends a launch's turn. After one that ran alone, `is_pending` says that it has a count to collect.
    pub fn leave(&self, turn: Turn, is_pending: bool) {
        let pending = if is_pending { PENDING } else { 0 };
        match turn {
            Turn::Alone => _ = self.change(|state| state & !HELD | pending),
            Turn::Shared => _ = self.change(|state| state - 1),
            Turn::Free | Turn::TimedOut => {}
        }
    }

    /// Collects a pending count, unless its kernel still runs or another thread has the device.
    pub fn collect_pending(&self, queues: &mut impl DeviceQueues) {
        if self.try_hold(PENDING) {
            self.settle(false, queues);
            self.change(|state| state & !HELD);
        }
    }

    /// Turns the serialiser off for good. Returns whether it was on.
    pub fn switch_off(&self) -> bool {
        self.change(|state| state | OFF) & OFF == 0
    }

    /// Changes the state, and returns the old one.
    fn change(&self, change: impl Fn(u32) -> u32) -> u32 {
        let (Ok(old) | Err(old)) = self.0.update(|state| Some(change(state)));
        old
    }

    /// Takes the device, if it is free and the state has the `needed` bits.
    fn try_hold(&self, needed: u32) -> bool {
        let hold = |state| (state & (HELD | OFF | needed) == needed).then_some(state | HELD);
        self.0.update(hold).is_ok()
    }

    /// For the holder: waits for the launches under way, and collects any pending count. It waits for
    /// the device only for that, or if it `must_be_idle`. Returns false if a wait was too long.
    fn settle(&self, must_be_idle: bool, queues: &mut impl DeviceQueues) -> bool {
        let state = loop {
            let (Ok(state) | Err(state)) = self.0.update(|_| None);
            if state & LAUNCHES == 0 {
                break state;
            }
            if !queues.pause() {
                return false;
            }
        };
        let is_pending = state & PENDING != 0;
        if (is_pending || must_be_idle) && !queues.drain() {
            return false;
        }
        if is_pending {
            queues.collect();
            self.change(|state| state & !PENDING);
        }
        true
    }
}
