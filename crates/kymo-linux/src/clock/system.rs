//! Reads the kernel's clocks: the time of day, the monotonic time and CPU times, in nanoseconds.

use std::os::unix::thread::JoinHandleExt;
use std::thread::JoinHandle;

use kymo_store::{Anchor, Nanos, Ticks};
use rustix::time::{ClockId, clock_gettime};

const NANOS_PER_SECOND: u64 = 1_000_000_000;

/// The present value of a clock.
pub fn read(clock: ClockId) -> u64 {
    let time = clock_gettime(clock);
    time.tv_sec as u64 * NANOS_PER_SECOND + time.tv_nsec as u64
}

/// The present value of `CLOCK_MONOTONIC`.
pub fn now() -> u64 {
    read(ClockId::Monotonic)
}

/// The CPU time of the calling thread.
pub fn own_cpu_time() -> u64 {
    read(ClockId::ThreadCPUTime)
}

/// The CPU time of all threads of a process, unless it is gone.
pub fn cpu_time(pid: u32) -> Option<u64> {
    let mut id = 0;
    // SAFETY: the call only fills `id`.
    if unsafe { libc::clock_getcpuclockid(pid as i32, &mut id) } != 0 {
        return None;
    }
    read_by_id(id)
}

/// The CPU time of one of this process's threads, unless that thread has ended.
pub fn thread_cpu_time(thread: &JoinHandle<()>) -> Option<u64> {
    let mut id = 0;
    // SAFETY: the thread has been neither joined nor detached, and the call only fills `id`.
    if unsafe { libc::pthread_getcpuclockid(thread.as_pthread_t() as _, &mut id) } != 0 {
        return None;
    }
    read_by_id(id)
}

fn read_by_id(id: libc::clockid_t) -> Option<u64> {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: the call only fills `time`.
    let is_read = unsafe { libc::clock_gettime(id, &mut time) == 0 };
    is_read.then(|| time.tv_sec as u64 * NANOS_PER_SECOND + time.tv_nsec as u64)
}

/// The CPU time, in user and kernel mode, that a process's resource usage gives.
pub fn cpu_time_in(usage: &libc::rusage) -> u64 {
    let nanos =
        |time: libc::timeval| time.tv_sec as u64 * NANOS_PER_SECOND + time.tv_usec as u64 * 1000;
    nanos(usage.ru_utime) + nanos(usage.ru_stime)
}

/// Reads the time-stamp counter, the monotonic clock and the time of day at one instant.
///
/// The counter is read before and after the monotonic clock. An interrupt could come between, so
/// the narrowest of a few such brackets is kept.
pub fn anchor() -> Anchor {
    const ATTEMPTS: usize = 4;
    let mut narrowest = u64::MAX;
    let mut ticks = 0;
    let mut time = 0;
    for _ in 0..ATTEMPTS {
        let ticks_before = kymo_abi::ticks();
        let reading = now();
        let ticks_after = kymo_abi::ticks();
        let width = ticks_after.wrapping_sub(ticks_before);
        if width <= narrowest {
            narrowest = width;
            ticks = ticks_before.midpoint(ticks_after);
            time = reading;
        }
    }
    Anchor {
        time: Nanos(time),
        ticks: Ticks(ticks),
        wall: read(ClockId::Realtime),
    }
}
