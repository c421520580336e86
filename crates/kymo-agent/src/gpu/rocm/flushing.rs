//! The thread that empties rocprofiler-sdk's buffers and reads the GPUs' counters.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use kymo_abi::gpu::hardware::Service;
use kymo_abi::gpu::rocm_items::WorkInFlight;

use super::device_counting::DeviceReader;
use super::sdk::{self, Sdk};
use super::{buffers, fork_state, in_flight, items};
use crate::core::{config, interrupts, sys};
use crate::gpu::flusher::Flusher;

const FLUSH_MILLIS: usize = 50;
/// Device counters are read this often, unless the user says otherwise.
const READING_MILLIS: usize = 10;
/// How long the end of a process waits for the records of work that was launched. The SDK writes
/// them on a thread of HSA's, which may be behind the program even if that has synchronised.
const COMPLETION_MILLIS: u32 = 200;
const LOCK_TIMEOUT_MILLIS: u32 = 1000;

pub static FLUSHER: Flusher = Flusher::new();
/// The thread that is in the SDK for us or is forking, or zero. A child that was forked during a
/// flush would inherit the SDK's lock on the buffer, and wait for it forever.
static LOCK_OWNER: AtomicU32 = AtomicU32::new(0);

pub fn start() {
    items::report(
        Service::Tracing,
        FLUSHER
            .start(flush_periodically)
            .map_err(|_| sdk::OUT_OF_RESOURCES),
    );
}

/// Takes the lock, or goes on without it once its owner has had time enough.
fn lock() {
    let own = sys::tid();
    let take = || {
        LOCK_OWNER
            .compare_exchange(0, own, Acquire, Relaxed)
            .is_ok()
    };
    interrupts::wait_until(LOCK_TIMEOUT_MILLIS, take);
}

fn unlock() {
    let _ = LOCK_OWNER.compare_exchange(sys::tid(), 0, Release, Relaxed);
}

pub extern "C" fn before_fork() {
    lock();
}

pub extern "C" fn after_fork_in_parent() {
    unlock();
}

pub fn after_fork_in_child() {
    LOCK_OWNER.store(0, Relaxed);
    in_flight::reset();
}

fn flush_periodically() {
    let Some(sdk) = sdk::loaded() else { return };
    let mut devices = DeviceReader::new();
    let period = match (&devices, config::settings().device_interval_micros) {
        (None, _) => FLUSH_MILLIS,
        (Some(_), None) => READING_MILLIS,
        (Some(_), Some(micros)) => (micros as usize).div_ceil(1000),
    };
    let rest = period.min(FLUSH_MILLIS);
    let mut since_reading = 0;
    let mut since_flush = 0;
    while FLUSHER.rest(rest as i64) {
        if FLUSHER.is_catching_up() {
            flush_all(sdk);
            continue;
        }
        since_reading += rest;
        since_flush += rest;
        if since_reading >= period {
            lock();
            devices.take_if(|reader| !reader.read(sdk));
            unlock();
            since_reading = 0;
        }
        if since_flush >= FLUSH_MILLIS {
            flush(sdk);
            since_flush = 0;
        }
    }
    flush_all(sdk);
}

fn flush(sdk: &Sdk) {
    lock();
    buffers::flush(sdk);
    unlock();
}

/// Flushes for a process image that may be about to end, and tells how much work has no record.
fn flush_all(sdk: &Sdk) {
    interrupts::wait_until(COMPLETION_MILLIS, || {
        flush(sdk);
        in_flight::count() <= 0
    });
    if fork_state::is_recording() {
        let count = in_flight::count().max(0) as u64;
        items::send_record(&WorkInFlight { count }, &[]);
    }
}
