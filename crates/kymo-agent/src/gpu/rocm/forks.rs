//! Goes on recording in a forked child.
//!
//! The SDK starts once, and a child inherits it: contexts, buffers and the records in them. The child
//! has none of the parent's threads, and its recorder knows nothing of what the parent has sent.
//! Most children never use a GPU, so all of this waits for the first sign that one does.

use core::cell::UnsafeCell;
use core::ffi::{c_int, c_void};
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicUsize};

use kymo_abi::rocprofiler::{Item, Trouble};

use super::flushing::{self, FLUSHER};
use super::{buffers, pc_sampling};
use crate::core::lazy_table::LazyTable;
use crate::core::{interrupts, sys};
use crate::loader::next::at_fork;

// The values of `STATE`.
const RECORDING: u32 = 0;
const FORKED: u32 = 1;
const RESUMING: u32 = 2;
const RESUME_TIMEOUT_MILLIS: u32 = 15_000;
/// Room for the names of some 50,000 kernels. Only the pages that are written take memory.
const DEFINITION_BYTES: usize = 16 << 20;

static STATE: AtomicU32 = AtomicU32::new(RECORDING);
/// The process in which HSA first started, or zero.
static HSA_PID: AtomicU32 = AtomicU32::new(0);

/// The items that later ones refer to, one after the other as they were sent.
struct Definitions {
    /// How many bytes have been claimed, which may be more than there are.
    claimed: AtomicUsize,
    bytes: UnsafeCell<[u8; DEFINITION_BYTES]>,
}

// SAFETY: each writer claims bytes of its own. They are read only while a child resumes, and its
// other threads wait for that before they write.
unsafe impl Sync for Definitions {}

// SAFETY: all zero is an empty list.
static DEFINITIONS: LazyTable<Definitions> = unsafe { LazyTable::new() };

pub fn watch() {
    extern "C" fn in_child() {
        flushing::after_fork_in_child();
        STATE.store(FORKED, Release);
    }
    at_fork(
        Some(flushing::before_fork),
        Some(flushing::after_fork_in_parent),
        Some(in_child),
    );
}

/// Sends an item that later ones refer to, and keeps it for forked children.
pub fn define(item: Item, record: &[u8], text: &[u8]) {
    let text = super::fit_text(record, text);
    super::send(item, record, text);
    let Some(definitions) = DEFINITIONS.get() else {
        return;
    };
    let parts = [&item.head(record.len(), text.len()), record, text];
    let length: usize = parts.iter().map(|part| part.len()).sum();
    let mut offset = definitions.claimed.fetch_add(length, Relaxed);
    if offset.saturating_add(length) > DEFINITION_BYTES {
        return;
    }
    for part in parts {
        // SAFETY: this thread has claimed these bytes, and they lie within the list.
        unsafe {
            let place = definitions.bytes.get().cast::<u8>().add(offset);
            place.copy_from_nonoverlapping(part.as_ptr(), part.len());
        }
        offset += part.len();
    }
}

/// Whether the SDK's buffers hold this process's records, and not its parent's.
pub fn is_recording() -> bool {
    STATE.load(Acquire) == RECORDING
}

/// Makes a forked child ready to record. Each callback calls it before work can reach a buffer.
#[inline(always)]
pub fn resume() {
    if !is_recording() {
        resume_or_wait();
    }
}

#[cold]
fn resume_or_wait() {
    if STATE
        .compare_exchange(FORKED, RESUMING, AcqRel, Acquire)
        .is_err()
    {
        interrupts::wait_until(RESUME_TIMEOUT_MILLIS, is_recording);
        return;
    }
    if let Some(definitions) = DEFINITIONS.get() {
        // SAFETY: no other thread writes until the state changes.
        let mut rest: &[u8] = unsafe { &*definitions.bytes.get() };
        while let Some((item, record, text)) = Item::take(&mut rest) {
            super::send(item, record, text);
        }
        if definitions.claimed.load(Relaxed) > DEFINITION_BYTES {
            super::tell(Trouble::TooManyDefinitions, &[]);
        }
    }
    if pc_sampling::is_on() || buffers::has_driver_events() {
        super::tell(Trouble::ForkedChild, &[]);
    }
    flushing::start();
    // This empties the buffers of the parent's records, which the parent sends itself.
    FLUSHER.catch_up();
    STATE.store(RECORDING, Release);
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

type ExitHandler = extern "C" fn(*mut c_void);

unsafe extern "C" {
    fn __cxa_atexit(handler: ExitHandler, argument: *mut c_void, library: *mut c_void) -> c_int;
}

/// Stands in for the SDK's import of `__cxa_atexit`, to guard the handlers with which it shuts down.
/// Those come from `atexit` and have no argument, unlike the destructors of static objects.
///
/// # Safety
/// The arguments are valid for `__cxa_atexit`.
pub unsafe extern "C" fn register_exit_handler(
    handler: ExitHandler,
    argument: *mut c_void,
    library: *mut c_void,
) -> c_int {
    // SAFETY: libc gets the caller's arguments, or the guard with the handler that it expects.
    unsafe {
        if argument.is_null() {
            __cxa_atexit(run_exit_handler, handler as *mut c_void, library)
        } else {
            __cxa_atexit(handler, argument, library)
        }
    }
}

/// As it shuts down, the SDK waits for HSA's queues and for its own counting thread. In a child that
/// has inherited those, it would wait forever.
extern "C" fn run_exit_handler(handler: *mut c_void) {
    if has_inherited_hsa() {
        FLUSHER.end();
    } else {
        // SAFETY: `register_exit_handler` passed a handler, which was to be called with null.
        unsafe { core::mem::transmute::<*mut c_void, ExitHandler>(handler)(core::ptr::null_mut()) }
    }
}
