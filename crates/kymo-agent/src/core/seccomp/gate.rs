//! Keeps other threads out of the agent while one sets a filter for all of them.
//!
//! A thread that has blocked its signals must be able to restore them, and the new filter could kill
//! it for that. So it holds a [`Pass`] meanwhile, and any other system call waits for one first.
//! The thread that sets the filter closes the gate, and waits until the passes are given back.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32};

use crate::core::{arch, sys};

/// Long enough for a thread to give up a wait for the recorder, as [`crate::core::interrupts`] has it do.
const MAX_WAIT_MILLIS: u32 = 1000;
/// Some seconds on any CPU, and so longer than the gate stays closed.
const MAX_SPIN_TICKS: u64 = 10_000_000_000;

static IS_CLOSED: AtomicBool = AtomicBool::new(false);
/// How many threads hold a pass.
static HOLDERS: AtomicU32 = AtomicU32::new(0);

/// Lets the calling thread make system calls until it is dropped. Passes may nest.
pub struct Pass(());

impl Pass {
    pub fn take() -> Self {
        let depth = &arch::thread().gate_depth;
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
        let depth = &arch::thread().gate_depth;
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

/// Returns once no other thread holds a pass, or after a bounded wait.
pub fn close() -> Closed {
    let closed = Closed {
        _own_pass: Pass::take(),
    };
    super::HAS_ANY.store(true, Relaxed);
    IS_CLOSED.store(true, SeqCst);
    sys::wait_until(MAX_WAIT_MILLIS, || HOLDERS.load(SeqCst) <= 1);
    closed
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
    HOLDERS.store(arch::thread().gate_depth.get().min(1), Relaxed);
}
