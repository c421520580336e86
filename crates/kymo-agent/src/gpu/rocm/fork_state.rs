//! Whether this process has inherited rocprofiler-sdk or HSA from its parent by a `fork`.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crate::core::sys;

/// The SDK's buffers hold this process's records.
const RECORDING: u32 = 0;
/// The process is a forked child that has not used a GPU yet.
const FORKED: u32 = 1;
/// A thread of that child is making it ready to record.
const RESUMING: u32 = 2;

static STATE: AtomicU32 = AtomicU32::new(RECORDING);
/// The process in which HSA first started, or zero.
static HSA_PID: AtomicU32 = AtomicU32::new(0);

/// Notes that this is the child of a `fork`.
pub fn note_fork() {
    STATE.store(FORKED, Release);
}

/// Returns whether the calling thread is the first of a forked child to ask.
pub fn begin_resuming() -> bool {
    STATE
        .compare_exchange(FORKED, RESUMING, AcqRel, Acquire)
        .is_ok()
}

/// Notes that the forked child is ready to record.
pub fn finish_resuming() {
    STATE.store(RECORDING, Release);
}

/// Whether the SDK's buffers hold this process's records, and not its parent's.
pub fn is_recording() -> bool {
    STATE.load(Acquire) == RECORDING
}

pub fn note_hsa_start() {
    let _ = HSA_PID.compare_exchange(0, sys::pid(), Relaxed, Relaxed);
}

pub fn has_hsa_started() -> bool {
    HSA_PID.load(Relaxed) != 0
}

/// Whether HSA started before a fork, so that its queues and threads are another process's.
pub fn has_inherited_hsa() -> bool {
    has_hsa_started() && HSA_PID.load(Relaxed) != sys::pid()
}
