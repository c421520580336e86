//! Counts the kernels and copies that have been launched and have no record yet. The end of a
//! process waits for those.

use core::sync::atomic::AtomicI64;
use core::sync::atomic::Ordering::Relaxed;

/// How many kernels and copies have been launched whose records have not been sent.
static IN_FLIGHT: AtomicI64 = AtomicI64::new(0);

pub fn note_launch() {
    IN_FLIGHT.fetch_add(1, Relaxed);
}

pub fn note_completion() {
    IN_FLIGHT.fetch_sub(1, Relaxed);
}

/// How many are missing now.
pub fn count() -> i64 {
    IN_FLIGHT.load(Relaxed)
}

/// Forgets the parent's work in a forked child.
pub fn reset() {
    IN_FLIGHT.store(0, Relaxed);
}
