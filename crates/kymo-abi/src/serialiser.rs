//! Lets a counted kernel have its device to itself. Each device has one, so devices never wait for
//! each other.
//!
//! A counted launch returns at once and leaves its count pending, because its kernel may wait for
//! something that the same thread does next. Whoever next needs the device collects that count.

use core::sync::atomic::Ordering::{AcqRel, Acquire};

/// One thread has the device.
const HELD: u32 = 1 << 31;
/// A counted kernel may still run.
const PENDING: u32 = 1 << 30;
/// Nothing is counted any more, and nothing waits.
const OFF: u32 = 1 << 29;
/// The lower bits count the uncounted launches under way.
const LAUNCHES: u32 = OFF - 1;

/// An atomic number. A model checker brings its own.
pub trait Word {
    /// Replaces it with what `change` returns, unless that is `None`. Returns what it was.
    fn update(&self, change: impl FnMut(u32) -> Option<u32>) -> Result<u32, u32>;
}

impl Word for core::sync::atomic::AtomicU32 {
    fn update(&self, change: impl FnMut(u32) -> Option<u32>) -> Result<u32, u32> {
        self.fetch_update(AcqRel, Acquire, change)
    }
}

/// All the queues of one device.
pub trait Queues {
    /// Lets a little time pass. False once the caller has waited too long.
    fn pause(&mut self) -> bool;
    /// Waits until all their work is done. False if that takes too long.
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
    /// This wait was too long, and has turned it off.
    TimedOut,
}

/// It starts at zero.
pub struct Serialiser<W>(pub W);

impl<W: Word> Serialiser<W> {
    /// Call it before each launch.
    pub fn enter(&self, is_counted: bool, queues: &mut impl Queues) -> Turn {
        loop {
            let share = |it| (!is_counted && it & !LAUNCHES == 0).then_some(it + 1);
            let state = match self.0.update(share) {
                Ok(_) => return Turn::Shared,
                Err(state) if state & OFF != 0 => return Turn::Free,
                Err(state) => state,
            };
            let is_in_time = match state & HELD == 0 && self.hold(0) {
                false => queues.pause(),
                true if !self.settle(is_counted, queues) => false,
                true if is_counted => return Turn::Alone,
                true => self.change(|it| it & !HELD) & OFF == 0,
            };
            if !is_in_time {
                return if self.switch_off() {
                    Turn::TimedOut
                } else {
                    Turn::Free
                };
            }
        }
    }

    /// Call it after each launch. After one that ran alone, `is_pending` says that it has a count to collect.
    pub fn leave(&self, turn: Turn, is_pending: bool) {
        match turn {
            Turn::Alone => _ = self.change(|it| it & !HELD | if is_pending { PENDING } else { 0 }),
            Turn::Shared => _ = self.change(|it| it - 1),
            Turn::Free | Turn::TimedOut => {}
        }
    }

    /// Collects a pending count, unless its kernel still runs or another thread has the device.
    pub fn tidy(&self, queues: &mut impl Queues) {
        if self.hold(PENDING) {
            self.settle(false, queues);
            self.change(|it| it & !HELD);
        }
    }

    /// For good. Says whether it was on.
    pub fn switch_off(&self) -> bool {
        self.change(|it| it | OFF) & OFF == 0
    }

    /// Returns what it was.
    fn change(&self, change: impl Fn(u32) -> u32) -> u32 {
        self.0.update(|it| Some(change(it))).unwrap_or_else(|it| it)
    }

    fn hold(&self, needed: u32) -> bool {
        self.0
            .update(|it| (it & (HELD | OFF | needed) == needed).then_some(it | HELD))
            .is_ok()
    }

    /// For the holder: waits for launches under way, and then for the device if that is needed.
    fn settle(&self, must_be_idle: bool, queues: &mut impl Queues) -> bool {
        let state = loop {
            match self.0.update(|_| None).unwrap_or_else(|it| it) {
                state if state & LAUNCHES == 0 => break state,
                _ if queues.pause() => {}
                _ => return false,
            }
        };
        let is_pending = state & PENDING != 0;
        if (is_pending || must_be_idle) && !queues.drain() {
            return false;
        }
        if is_pending {
            queues.collect();
            self.change(|it| it & !PENDING);
        }
        true
    }
}
