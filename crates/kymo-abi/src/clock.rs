//! The clock that stamps every record: the CPU's time-stamp counter, whose unit is the *tick*.
//!
//! A program can forbid itself to read the counter, after which a reading raises SIGSEGV. The agent
//! (Kymo's library in that program) then freezes this clock.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

/// The reading that was passed to [`freeze_ticks`], or zero while the clock runs.
static FROZEN_TICKS: AtomicU64 = AtomicU64::new(0);

/// Reads the time-stamp counter.
#[inline(always)]
pub fn ticks() -> u64 {
    match FROZEN_TICKS.load(Relaxed) {
        // SAFETY: every x86-64 CPU has `rdtsc`, and it touches no memory.
        0 => unsafe { core::arch::x86_64::_rdtsc() },
        frozen => frozen,
    }
}

/// Makes [`ticks`] return `reading` from now on, without touching the counter.
pub fn freeze_ticks(reading: u64) {
    FROZEN_TICKS.store(reading, Relaxed);
}

/// Whether [`ticks`] has stopped, so that nothing can be recorded.
pub fn are_ticks_frozen() -> bool {
    FROZEN_TICKS.load(Relaxed) != 0
}
