//! Turns readings of the time-stamp counter into `CLOCK_MONOTONIC`.
//!
//! The mapping is a chain of straight segments, each aimed so as to correct the error of the last.
//! It is continuous, rises, and never changes for a reading once given, so order is always kept.

pub mod health;
pub mod namespace;

use std::os::unix::thread::JoinHandleExt;
use std::thread::JoinHandle;
use std::time::Duration;

use health::{ClockSource, Steadiness};
use kymo_abi::record::Record;
use kymo_store::Anchor;
use rustix::time::{ClockId, clock_gettime};

const FIRST_SPAN: Duration = Duration::from_micros(500);
const LONGEST_SPAN_NS: u64 = 1_000_000_000;
const FRACTION_BITS: u32 = 48;

pub fn read(clock: ClockId) -> u64 {
    let time = clock_gettime(clock);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

pub fn now() -> u64 {
    read(ClockId::Monotonic)
}

/// That of the calling thread.
pub fn own_cpu_time() -> u64 {
    read(ClockId::ThreadCPUTime)
}

/// That of all of a process's threads.
pub fn cpu_time(pid: u32) -> Option<u64> {
    let mut id = 0;
    // SAFETY: the call only fills `id`.
    let is_found = unsafe { libc::clock_getcpuclockid(pid as i32, &mut id) == 0 };
    is_found.then(|| read_by_id(id))?
}

/// The CPU time of one of the recorder's threads, unless that has ended.
pub fn thread_cpu_time(thread: &JoinHandle<()>) -> Option<u64> {
    let mut id = 0;
    // SAFETY: the thread has been neither joined nor detached, and the call only fills `id`.
    let is_found = unsafe { libc::pthread_getcpuclockid(thread.as_pthread_t() as _, &mut id) == 0 };
    is_found.then(|| read_by_id(id))?
}

fn read_by_id(id: libc::clockid_t) -> Option<u64> {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: the call only fills `time`.
    let is_read = unsafe { libc::clock_gettime(id, &mut time) == 0 };
    is_read.then(|| time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}

/// The CPU time in a process's resource usage.
pub fn used(usage: &libc::rusage) -> u64 {
    let nanos =
        |time: libc::timeval| time.tv_sec as u64 * 1_000_000_000 + time.tv_usec as u64 * 1000;
    nanos(usage.ru_utime) + nanos(usage.ru_stime)
}

/// The closest of a few paired readings.
pub fn anchor() -> Anchor {
    let pair = || (kymo_abi::ticks(), now(), kymo_abi::ticks());
    let pairs = [pair(), pair(), pair(), pair()].into_iter();
    let (before, time, after) = pairs
        .min_by_key(|it| it.2.wrapping_sub(it.0))
        .unwrap_or_default();
    Anchor {
        time,
        ticks: before.midpoint(after),
        wall: read(ClockId::Realtime),
    }
}

#[derive(Clone, Copy, Default)]
pub struct Segment {
    ticks: u64,
    length: u64,
    time: u64,
    /// Nanoseconds a tick, in fixed point.
    rate: u64,
}

impl Segment {
    #[inline(always)]
    pub fn time(&self, record: Record) -> Option<u64> {
        let offset = record.ticks_since(self.ticks);
        (offset < self.length).then(|| self.time_after(offset))
    }

    /// The part of it that is before `time`.
    pub fn before(self, time: u64) -> Self {
        if time > self.time_after(self.length) {
            return self;
        }
        let ticks = (u128::from(time.saturating_sub(self.time)) << FRACTION_BITS)
            / u128::from(self.rate.max(1));
        Self {
            length: self.length.min(ticks as u64),
            ..self
        }
    }

    #[inline(always)]
    fn time_after(&self, ticks: u64) -> u64 {
        self.time
            + ((u128::from(ticks << (64 - FRACTION_BITS)) * u128::from(self.rate)) >> 64) as u64
    }
}

pub struct Clock {
    first: Anchor,
    segments: Vec<Segment>,
    steadiness: Steadiness,
}

impl Clock {
    pub fn start() -> Self {
        let first = anchor();
        std::thread::sleep(FIRST_SPAN);
        let origin = Segment {
            ticks: first.ticks,
            length: 0,
            time: first.time,
            rate: 0,
        };
        let second = anchor();
        let mut clock = Self {
            first,
            segments: vec![origin],
            steadiness: Steadiness::new(first, second),
        };
        clock.extend(second);
        clock
    }

    /// Compares the counter with the system's clock once more. Call it regularly.
    pub fn check(&mut self) {
        self.steadiness.add(anchor());
    }

    /// What the run is to say about a counter that cannot be trusted.
    pub fn gap(&self) -> Option<String> {
        self.steadiness.gap(ClockSource::read())
    }

    /// Adds a segment that reaches well past `now`.
    fn extend(&mut self, now: Anchor) {
        let last = self.segments[self.segments.len() - 1];
        let (ticks, time) = (last.ticks + last.length, last.time_after(last.length));
        let elapsed = now.time.saturating_sub(self.first.time).max(1);
        let ticks_a_nanosecond = now.ticks.saturating_sub(self.first.ticks) as f64 / elapsed as f64;
        let ahead = elapsed.min(LONGEST_SPAN_NS);
        let end = now.ticks + (ahead as f64 * ticks_a_nanosecond) as u64;
        let length = end.saturating_sub(ticks).max(1);
        let span = u128::from((now.time + ahead).saturating_sub(time));
        let rate = ((span << FRACTION_BITS) / u128::from(length)) as u64;
        self.segments.push(Segment {
            ticks,
            length,
            time,
            rate,
        });
    }

    /// The segment for `ticks`. One before the start or in the future gets the nearest.
    pub fn segment(&mut self, ticks: u64) -> Segment {
        let is_beyond = |last: &Segment, ticks| ticks >= last.ticks + last.length;
        if let Some(last) = self.segments.last().filter(|last| is_beyond(last, ticks)) {
            let now = anchor();
            if is_beyond(last, now.ticks) {
                self.extend(now);
            }
        }
        self.segments[self.segments.partition_point(|it| it.ticks <= ticks).max(2) - 1]
    }

    pub fn time(&mut self, ticks: u64) -> u64 {
        let segment = self.segment(ticks);
        segment.time_after(ticks.saturating_sub(segment.ticks).min(segment.length))
    }

    /// The length of a span of `ticks`.
    pub fn duration(&mut self, ticks: u64) -> u64 {
        Segment {
            time: 0,
            ..self.segment(kymo_abi::ticks())
        }
        .time_after(ticks)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reading_keeps_its_time_and_lies_among_the_system_clock_readings_around_it() {
        const SLACK_NS: u64 = 50_000;
        let mut clock = Clock::start();
        let mut seen = Vec::new();
        for _ in 0..40 {
            std::thread::sleep(Duration::from_millis(2));
            let (before, ticks, after) = (now(), kymo_abi::ticks(), now());
            let time = clock.time(ticks);
            assert!((before - SLACK_NS..after + SLACK_NS).contains(&time));
            seen.push((ticks, time));
        }
        assert!(seen.is_sorted_by_key(|(_, time)| *time));
        assert!(
            seen.into_iter()
                .all(|(ticks, time)| clock.time(ticks) == time)
        );
    }
}
