//! Keeps other threads out of the agent while one sets a filter for all of them.
//!
//! A thread that has blocked its signals must be able to restore them, and the new filter could
//! kill it for that. So it holds a [`Pass`] meanwhile, and any other system call waits for one
//! first. The thread that sets the filter closes the gate, and waits until the passes are given
//! back.

use core::cell::Cell;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32};

use crate::core::arch::zeroed_thread_local;

/// Some seconds on any CPU, and so longer than the gate stays closed.
const MAX_SPIN_TICKS: u64 = 10_000_000_000;

static IS_CLOSED: AtomicBool = AtomicBool::new(false);
/// How many threads hold a pass.
static HOLDERS: AtomicU32 = AtomicU32::new(0);

zeroed_thread_local! {
    /// How many nested passes the calling thread holds.
    unsafe fn passes_held() -> Cell<u32> = "kymo_passes_held";
}

/// Lets the calling thread make system calls until it is dropped. Passes may nest.
pub struct Pass(());

impl Pass {
    pub fn take() -> Self {
        let depth = passes_held();
        if depth.replace(depth.get() + 1) == 0 {
            HOLDERS.fetch_add(1, SeqCst);
            while IS_CLOSED.load(SeqCst) {
                HOLDERS.fetch_sub(1, SeqCst);
                spin_while_closed();
                HOLDERS.fetch_add(1, SeqCst);
            }
        }
        Self(())
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        let depth = passes_held();
        if depth.replace(depth.get().wrapping_sub(1)) == 1 {
            HOLDERS.fetch_sub(1, SeqCst);
        }
    }
}

/// Sleeping would take a system call, which the new filter may forbid.
#[cold]
fn spin_while_closed() {
    let start = kymo_abi::ticks();
    while IS_CLOSED.load(SeqCst) {
        // After a raw `fork`, the thread that would open the gate is missing.
        if kymo_abi::ticks().wrapping_sub(start) > MAX_SPIN_TICKS || kymo_abi::are_ticks_frozen() {
            IS_CLOSED.store(false, SeqCst);
        }
        core::hint::spin_loop();
    }
}

/// Opens the gate when it is dropped.
pub struct Closed {
    _own_pass: Pass,
}

/// Keeps other threads from taking a pass.
pub fn close() -> Closed {
    let closed = Closed {
        _own_pass: Pass::take(),
    };
    IS_CLOSED.store(true, SeqCst);
    closed
}

impl Closed {
    /// Whether all other threads have given their passes back.
    pub fn is_alone(&self) -> bool {
        HOLDERS.load(SeqCst) <= 1
    }
}

impl Drop for Closed {
    fn drop(&mut self) {
        IS_CLOSED.store(false, SeqCst);
    }
}

pub fn is_closed() -> bool {
    IS_CLOSED.load(Relaxed)
}

/// For the child of a `fork`, which has only the calling thread.
pub fn forget_other_threads() {
    IS_CLOSED.store(false, Relaxed);
    HOLDERS.store(passes_held().get().min(1), Relaxed);
}
