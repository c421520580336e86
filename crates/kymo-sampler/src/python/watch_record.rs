//! Judges whether *watching* works: reading a thread's Python frames from another CPU, while the
//! thread is still in the interrupt of its sample.
//!
//! Watching costs the program nothing, but can miss a sample in two ways. A reader that wakes late
//! misses samples at random, which leaves the shares fair. A reading that is torn, because the frames
//! changed during it, hits deep and fast-changing stacks most, and so skews them.

use std::fmt;

/// Watching ends once the last 128 samples have this many misses.
const MAX_MISSES: u32 = 4;
/// This many late wake-ups count as one miss. An idle virtual CPU wakes late a few times in a hundred.
const LATE_WAKES_A_MISS: u32 = 4;
/// An attempt without misses has lasted if it has served this many samples.
const LASTING_SAMPLES: u32 = 24;

/// How the reading of one sample went.
#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    Read,
    Late,
    Torn,
}

/// How one attempt at watching has gone so far.
#[derive(Default)]
pub struct WatchRecord {
    served: u32,
    /// These have a bit for each of the last 128 samples.
    late: u128,
    torn: u128,
}

impl WatchRecord {
    pub fn add(&mut self, outcome: Outcome) {
        self.served = self.served.saturating_add(1);
        self.late = self.late << 1 | u128::from(outcome == Outcome::Late);
        self.torn = self.torn << 1 | u128::from(outcome == Outcome::Torn);
    }

    fn misses(&self) -> u32 {
        self.torn.count_ones() + self.late.count_ones() / LATE_WAKES_A_MISS
    }

    /// Whether too many samples have been missed to go on.
    pub fn has_failed(&self) -> bool {
        self.misses() >= MAX_MISSES
    }

    /// Whether the attempt went on for long enough to try again soon. Misses raise that length steeply.
    pub fn has_lasted(&self) -> bool {
        self.served >= LASTING_SAMPLES * (1 + self.misses()).pow(2)
    }
}

impl fmt::Display for WatchRecord {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let (late, torn) = (self.late.count_ones(), self.torn.count_ones());
        write!(
            formatter,
            "{} samples, of the last ones {late} late and {torn} torn",
            self.served
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether watching fails if every `interval`th sample has this outcome.
    fn fails(outcome: Outcome, interval: u32) -> bool {
        let mut record = WatchRecord::default();
        (1..1000).any(|number| {
            record.add(if number % interval == 0 {
                outcome
            } else {
                Outcome::Read
            });
            record.has_failed()
        })
    }

    #[test]
    fn late_wake_ups_are_borne_more_often_than_torn_readings() {
        assert!(!fails(Outcome::Torn, 50) && fails(Outcome::Torn, 20));
        assert!(!fails(Outcome::Late, 20) && fails(Outcome::Late, 5));
    }
}
