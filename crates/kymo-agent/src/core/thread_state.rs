//! What the code that writes records knows of the calling thread. Assembly code reads it too.

use core::cell::Cell;

use crate::core::arch::zeroed_thread_local;
use crate::core::ring::Writer;

/// One thread's ring, and whether it may record. All zero is a new thread.
#[repr(C)]
pub struct Thread {
    /// The writer that the fast path uses. There is none while the thread is paused.
    pub fast: Cell<Option<&'static Writer>>,
    /// Not zero while nothing may be recorded: in the agent, in a `vfork` child, after the end.
    pub paused: Cell<u64>,
    /// The writer of the ring that the thread has claimed.
    pub writer: Cell<Option<&'static Writer>>,
}

zeroed_thread_local! {
    /// The calling thread's state.
    unsafe pub fn this_thread() -> Thread = "kymo_thread";
}
