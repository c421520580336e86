//! Chooses the stretches of a run whose waits are kept, when there are too many to keep them all.
//!
//! Who waits for whom can only be told where all sides were kept, and the ranks of a job sum up
//! their events without talking to each other. So the choice depends on the time of day alone: the
//! first `width` of every `period` is kept. Both are powers of two, so the stretches of
//! all ranks begin together, and what all of them have kept is again such an excerpt.

use kymo_store::{Anchor, Nanos, TimeRange};
use serde::{Deserialize, Serialize};

/// At least this many stretches are spread over the run, and at most four times as many.
const MIN_STRETCHES: u64 = 16;

/// The times that are kept.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Excerpt {
    period: u64,
    width: u64,
    /// What is added to a time of the run to get the time of day, modulo 2^64.
    offset: u64,
}

impl Excerpt {
    /// An excerpt that keeps everything. `anchor` ties the run's clock to the time of day.
    pub fn whole(anchor: Anchor) -> Self {
        Self {
            period: 1,
            width: 1,
            offset: anchor.wall.wrapping_sub(anchor.time.0),
        }
    }

    pub fn is_whole(&self) -> bool {
        self.width == self.period
    }

    /// How long before `time` its period began.
    fn phase(&self, time: Nanos) -> u64 {
        time.0.wrapping_add(self.offset) & (self.period - 1)
    }

    /// Whether any of the time from `start` to `end` is kept.
    #[inline]
    pub fn touches(&self, start: Nanos, end: Nanos) -> bool {
        let phase = self.phase(start);
        phase < self.width || (end - start).0 >= self.period - phase
    }

    /// Keeps half as much, of a run that has lasted for `length` so far. Returns false if it cannot.
    pub fn halve(&mut self, length: Nanos) -> bool {
        let wanted_period = (length.0 / MIN_STRETCHES / 2).next_power_of_two().max(2);
        if self.is_whole() {
            self.period = wanted_period;
            self.width = wanted_period / 2;
        } else if self.period < wanted_period {
            self.period *= 2;
        } else if self.width > 1 {
            self.width /= 2;
        } else {
            return false;
        }
        true
    }

    /// Whether a run of this `length` would have too many stretches.
    pub fn is_too_fine_for(&self, length: Nanos) -> bool {
        !self.is_whole() && length.0 / self.period > 4 * MIN_STRETCHES
    }

    /// The kept stretches that lie in `range`.
    pub fn stretches(&self, range: TimeRange) -> Vec<TimeRange> {
        let mut stretches = Vec::new();
        let mut time = range.from;
        while time < range.to {
            let phase = self.phase(time);
            if phase < self.width {
                let to = time.saturating_add(Nanos(self.width - phase));
                stretches.push(TimeRange {
                    from: time,
                    to: to.min(range.to),
                });
            }
            time = time.saturating_add(Nanos(self.period - phase));
        }
        stretches
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn halving_never_brings_a_time_back(wall in 0..1u64 << 40, lengths in prop::collection::vec(1..1u64 << 20, 1..8), time in 0..1u64 << 20) {
            let mut excerpt = Excerpt::whole(Anchor { wall, ..Anchor::default() });
            for length in lengths {
                let was_kept = excerpt.touches(Nanos(time), Nanos(time));
                excerpt.halve(Nanos(length));
                prop_assert!(was_kept || !excerpt.touches(Nanos(time), Nanos(time)));
            }
        }
    }

    #[test]
    fn the_stretches_are_spread_over_the_run_and_hold_half_of_it() {
        let mut excerpt = Excerpt::whole(Anchor::default());
        excerpt.halve(Nanos(1024));
        let stretches = excerpt.stretches(TimeRange {
            from: Nanos(0),
            to: Nanos(1024),
        });
        let kept: Nanos = stretches.iter().map(|range| range.length()).sum();
        assert_eq!((stretches.len(), kept), (32, Nanos(512)));
    }
}
