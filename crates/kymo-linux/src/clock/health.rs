//! Checks that the CPU's time-stamp counter can be trusted. Code in the profiled process dates its
//! events with that counter, so a counter that jumps gives wrong times.

use kymo_store::Anchor;

use crate::host;
use crate::proc;

/// How far apart the readings of the two clocks in one `Anchor` may be, when a virtual machine is slow
/// to give them.
const READING_SLACK_NS: f64 = 100_000.0;
/// Twice the most by which the kernel slews its clock for NTP.
const MAX_SLEW: f64 = 1e-3;

/// What the kernel makes of the counter. It tests the CPUs' counters against each other at boot,
/// keeps watching them against another clock, and withdraws the source `tsc` if they fail.
pub struct ClockSource {
    current: String,
    offers_tsc: bool,
}

impl ClockSource {
    /// Reads the kernel's clock sources. Returns `None` where the system does not say, as in some sandboxes.
    pub fn read() -> Option<Self> {
        let folder = host::sysfs().join("devices/system/clocksource/clocksource0");
        let offered = proc::text(folder.join("available_clocksource"))?;
        Some(Self {
            current: proc::text(folder.join("current_clocksource"))?
                .trim()
                .into(),
            offers_tsc: offered.split_whitespace().any(|name| name == "tsc"),
        })
    }

    /// Says why the counter can be trusted, or else what is at risk and the remedy.
    pub fn verdict(&self) -> Result<String, String> {
        let current = &self.current;
        if self.offers_tsc {
            return Ok(format!(
                "the kernel accepts the time-stamp counter, and uses {current}"
            ));
        }
        Err(format!(
            "the kernel has rejected the time-stamp counter as unsteady or unsynchronised, and uses \
             {current}. The times of regions and GPU work may be wrong. See `dmesg | grep -i tsc`, \
             and bind the program to one socket"
        ))
    }
}

/// Compares the counter with `CLOCK_MONOTONIC` throughout a recording.
pub struct Steadiness {
    first: Anchor,
    last: Anchor,
    worst_jump_ns: f64,
}

impl Steadiness {
    /// Starts from two readings of both clocks, which give the counter's first rate.
    pub fn new(first: Anchor, second: Anchor) -> Self {
        Self {
            first,
            last: second,
            worst_jump_ns: 0.0,
        }
    }

    /// Checks that the counter has kept its rate since the last anchor.
    pub fn add(&mut self, next: Anchor) {
        let difference = |later: u64, earlier: u64| later.wrapping_sub(earlier) as i64 as f64;
        let Self { first, last, .. } = *self;
        let known_ns = difference(last.time.0, first.time.0).max(1.0);
        let ns_per_tick = known_ns / difference(last.ticks.0, first.ticks.0).max(1.0);
        let elapsed_ns = difference(next.time.0, last.time.0);
        let jump_ns = (difference(next.ticks.0, last.ticks.0) * ns_per_tick - elapsed_ns).abs();
        // A rate that is known from a short time is itself uncertain.
        let tolerance_ns = READING_SLACK_NS + elapsed_ns * (MAX_SLEW + READING_SLACK_NS / known_ns);
        if jump_ns > tolerance_ns {
            self.worst_jump_ns = self.worst_jump_ns.max(jump_ns);
            // The rate so far is spoilt, and is learnt again from here.
            self.first = next;
        }
        self.last = next;
    }

    /// The warning for a recording in which the counter was unsteady, or had been rejected.
    pub fn warning(&self, source: Option<ClockSource>) -> Option<String> {
        if self.worst_jump_ns > 0.0 {
            return Some(format!(
                "The time-stamp counter strayed from the system's clock by up to {:.1} ms, so the \
                 times of regions and GPU work may be wrong by that much. The machine may have been \
                 suspended or migrated, or its clock corrected fast. Record again",
                self.worst_jump_ns / 1e6
            ));
        }
        source?
            .verdict()
            .err()
            .map(|risk| format!("On this host, {risk}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use kymo_store::{Nanos, Ticks};

    /// Whether there is a gap after ten seconds, for a counter with this reading at each time.
    fn has_gap(ticks: impl Fn(u64) -> u64) -> bool {
        let anchor = |time| Anchor {
            time: Nanos(time),
            ticks: Ticks(ticks(time)),
            wall: 0,
        };
        let mut steadiness = Steadiness::new(anchor(0), anchor(500_000));
        (1..100).for_each(|step| steadiness.add(anchor(step * 100_000_000)));
        steadiness.warning(None).is_some()
    }

    #[test]
    fn a_counter_that_jumps_or_changes_its_rate_is_noticed() {
        const MIDDLE: u64 = 5_000_000_000;
        assert!(has_gap(
            |time| 3 * time + if time > MIDDLE { 3_000_000 } else { 0 }
        ));
        assert!(has_gap(|time| 3 * (time % MIDDLE)));
        assert!(has_gap(|time| 2 * time + time.min(MIDDLE)));
    }

    #[test]
    fn slewing_and_slow_readings_are_not() {
        assert!(!has_gap(
            |time| 3 * time + time.saturating_sub(5_000_000_000) * 3 / 2000
        ));
        assert!(!has_gap(|time| 3 * time + time % 70_001));
    }
}
