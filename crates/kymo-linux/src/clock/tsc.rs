//! Converts readings of the CPU's time-stamp counter, called ticks, into `CLOCK_MONOTONIC`.
//!
//! The kernel keeps adjusting the rate of its clock, so no single straight line fits for long. The
//! conversion is a chain of straight segments, each aimed so as to correct the error of the last.
//! The chain is continuous, rises, and never changes for a reading once converted, so events keep
//! their order.

use std::time::Duration;

use kymo_abi::record::RingRecord;
use kymo_store::Anchor;

use super::health::{ClockSource, Steadiness};
use super::system::anchor;

/// How long the counter's rate is measured before the first conversion.
const FIRST_SPAN: Duration = Duration::from_micros(500);
/// The furthest that a segment reaches into the future.
const LONGEST_SPAN_NS: u64 = 1_000_000_000;
/// The bits after the binary point in a segment's rate.
const FRACTION_BITS: u32 = 48;

/// One straight piece of the conversion from ticks to nanoseconds.
#[derive(Clone, Copy, Default)]
pub struct Segment {
    /// The counter's reading at the start.
    ticks: u64,
    /// The number of ticks that the segment covers.
    length: u64,
    /// The monotonic time at the start.
    time: u64,
    /// Nanoseconds for each tick, with [`FRACTION_BITS`] bits after the point.
    rate: u64,
}

impl Segment {
    /// The time of one of the agent's records, or `None` if it lies outside this segment.
    #[inline(always)]
    pub fn time(&self, record: RingRecord) -> Option<u64> {
        let offset = record.ticks_since(self.ticks);
        (offset < self.length).then(|| self.time_after(offset))
    }

    /// The part of this segment that lies before `time`.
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

    /// The time `ticks` after the segment's start: `time + (ticks * rate >> FRACTION_BITS)`. Shifting
    /// `ticks` first makes that the upper half of one 64-bit multiplication.
    #[inline(always)]
    fn time_after(&self, ticks: u64) -> u64 {
        self.time
            + ((u128::from(ticks << (64 - FRACTION_BITS)) * u128::from(self.rate)) >> 64) as u64
    }
}

/// The conversion from ticks to nanoseconds, which grows by a segment whenever it runs out.
pub struct TscClock {
    first: Anchor,
    segments: Vec<Segment>,
    steadiness: Steadiness,
}

impl TscClock {
    /// Measures the counter's rate, which takes half a millisecond.
    pub fn start() -> Self {
        let first = anchor();
        std::thread::sleep(FIRST_SPAN);
        let origin = Segment {
            ticks: first.ticks.0,
            length: 0,
            time: first.time.0,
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

    /// The warning to store with a recording if the counter could not be trusted.
    pub fn warning(&self) -> Option<String> {
        self.steadiness.warning(ClockSource::read())
    }

    /// Adds a segment that starts where the last one ends, and reaches well past `now`.
    ///
    /// The segment aims at the point `ahead` nanoseconds after `now`, as predicted from the mean rate
    /// so far. A rate that was measured over a time is trusted for as long again.
    fn extend(&mut self, now: Anchor) {
        let last = self.segments[self.segments.len() - 1];
        let ticks = last.ticks + last.length;
        let time = last.time_after(last.length);
        let elapsed = now.time.0.saturating_sub(self.first.time.0).max(1);
        let ticks_a_nanosecond =
            now.ticks.0.saturating_sub(self.first.ticks.0) as f64 / elapsed as f64;
        let ahead = elapsed.min(LONGEST_SPAN_NS);
        let end = now.ticks.0 + (ahead as f64 * ticks_a_nanosecond) as u64;
        let length = end.saturating_sub(ticks).max(1);
        let span = u128::from((now.time.0 + ahead).saturating_sub(time));
        let rate = ((span << FRACTION_BITS) / u128::from(length)) as u64;
        self.segments.push(Segment {
            ticks,
            length,
            time,
            rate,
        });
    }

    /// The segment that covers `ticks`. A reading from before the start, or from the future, gets the
    /// nearest one.
    pub fn segment(&mut self, ticks: u64) -> Segment {
        let is_beyond = |last: &Segment, ticks| ticks >= last.ticks + last.length;
        if let Some(last) = self.segments.last().filter(|last| is_beyond(last, ticks)) {
            let now = anchor();
            if is_beyond(last, now.ticks.0) {
                self.extend(now);
            }
        }
        let begun = self
            .segments
            .partition_point(|segment| segment.ticks <= ticks);
        // The first segment is empty, and only marks the origin.
        self.segments[begun.max(2) - 1]
    }

    /// The monotonic time of a reading of the counter.
    pub fn time(&mut self, ticks: u64) -> u64 {
        let segment = self.segment(ticks);
        segment.time_after(ticks.saturating_sub(segment.ticks).min(segment.length))
    }

    /// The nanoseconds that this many ticks take at the present rate.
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
    use crate::clock::system::now;

    /// A counter of 2 GHz: 1,000 ticks from tick 4,000 on, which is at 10,000 ns.
    const HALF_A_NANOSECOND_A_TICK: Segment = Segment {
        ticks: 4000,
        length: 1000,
        time: 10_000,
        rate: 1 << (FRACTION_BITS - 1),
    };

    #[test]
    fn a_segment_converts_at_its_rate() {
        assert_eq!(HALF_A_NANOSECOND_A_TICK.time_after(0), 10_000);
        assert_eq!(HALF_A_NANOSECOND_A_TICK.time_after(600), 10_300);
    }

    #[test]
    fn a_segment_is_cut_at_a_time_inside_it() {
        let length_before = |time| HALF_A_NANOSECOND_A_TICK.before(time).length;
        assert_eq!(length_before(9000), 0);
        assert_eq!(length_before(10_100), 200);
        assert_eq!(length_before(20_000), 1000);
    }

    #[test]
    fn a_reading_keeps_its_time_and_lies_among_the_system_clock_readings_around_it() {
        const SLACK_NS: u64 = 50_000;
        let mut clock = TscClock::start();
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
