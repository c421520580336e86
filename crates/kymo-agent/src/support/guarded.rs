//! A lock whose wait has a bound. It is not for code that a probe can reach.

use core::cell::UnsafeCell;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Release};

use crate::core::interrupts;

const PATIENCE_MILLIS: u32 = 10_000;

/// A value behind a spin lock.
pub struct Guarded<T> {
    is_held: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: one thread at a time has the value, which may move between threads.
unsafe impl<T: Send> Sync for Guarded<T> {}

impl<T> Guarded<T> {
    pub const fn new(value: T) -> Self {
        Self {
            is_held: AtomicBool::new(false),
            value: UnsafeCell::new(value),
        }
    }

    /// `None` if another thread keeps it for too long.
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> Option<R> {
        interrupts::wait_until(PATIENCE_MILLIS, || !self.is_held.swap(true, Acquire)).then(|| {
            // SAFETY: this thread has just taken the lock.
            let result = work(unsafe { &mut *self.value.get() });
            self.is_held.store(false, Release);
            result
        })
    }
}
