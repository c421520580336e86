//! Limits what reading Python's frames costs a long recording.
//!
//! Each sample of Python holds the program up while one of Kymo's *reader* threads reads its
//! frames. Where that is slow, as for deep stacks in a virtual machine, the readers pause for a
//! random part of the sampler's rounds, which last a few milliseconds. Python's samples in those
//! rounds are skipped, and those that are read are stored several times to make up for them. The
//! shares stay unbiased and add up.

use kymo_linux::random::{self, EvenSequence};

/// This many samples are all read, so that a short run is as precise as it can be.
const FREE_SAMPLES: u64 = 5000;
/// After that, readings take about this share of the sampled time.
const COST_SHARE: f64 = 0.01;
const MIN_READ_SHARE: f64 = 0.125;
/// Pauses that would save less than a fifth are not worth their loss of precision.
const MAX_READ_SHARE: f64 = 0.8;
/// The cost is judged anew after this many readings.
const READINGS_TO_JUDGE: u64 = 64;
/// Skipped samples are made up for a little faster than they come, so that few are ever owed.
const CATCH_UP: f64 = 1.25;

/// The readings of all CPUs so far, and how long they have held the program up.
#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub readings: u64,
    pub total_ns: u64,
}

/// Decides in which rounds frames are read, and how often each sample is stored.
pub struct Budget {
    /// The time that a sample stands for. `None` if every sample is to be read.
    period: Option<u64>,
    /// The share of the rounds in which the readers work.
    read_share: f64,
    /// The cost when `read_share` was last set.
    judged: Cost,
    rounds: EvenSequence,
    /// Whether the readers are paused, and since when that has been as it is.
    is_paused: bool,
    changed_at: u64,
    /// Python's samples so far, those of them that were skipped, and those not yet made up for.
    pub samples: u64,
    pub skipped: u64,
    pub owed: u64,
}

impl Budget {
    pub fn new(period: Option<u64>) -> Self {
        let (judged, rounds) = Default::default();
        Self {
            period,
            read_share: 1.0,
            judged,
            rounds,
            is_paused: false,
            changed_at: 0,
            samples: 0,
            skipped: 0,
            owed: 0,
        }
    }

    /// Every sample is read from now on.
    pub fn give_up(&mut self) {
        (self.period, self.read_share) = (None, 1.0);
    }

    /// Whether the readers were paused when a sample of this round was taken.
    pub fn was_paused_at(&self, time: u64) -> bool {
        if time >= self.changed_at {
            self.is_paused
        } else {
            !self.is_paused
        }
    }

    /// Decides on the next round. Returns whether the readers are to be paused, if that changes.
    pub fn plan_round(&mut self, cost: Cost, now: u64) -> Option<bool> {
        let readings = cost.readings - self.judged.readings;
        if readings >= READINGS_TO_JUDGE {
            let mean_ns = (cost.total_ns - self.judged.total_ns) as f64 / readings as f64;
            self.judged = cost;
            if let Some(period) = self.period.filter(|_| self.samples >= FREE_SAMPLES) {
                let share = (COST_SHARE * period as f64 / mean_ns.max(1.0)).max(MIN_READ_SHARE);
                self.read_share = if share > MAX_READ_SHARE { 1.0 } else { share };
            }
        }
        let should_pause = self.rounds.draw() >= self.read_share;
        if should_pause == self.is_paused {
            return None;
        }
        (self.is_paused, self.changed_at) = (should_pause, now);
        Some(should_pause)
    }

    /// Counts a sample whose frames were not read.
    pub fn skip(&mut self) {
        self.samples += 1;
        self.skipped += 1;
        self.owed += 1;
    }

    /// How often to store a sample that was read.
    pub fn copies(&mut self) -> u64 {
        self.samples += 1;
        if self.owed == 0 {
            return 1;
        }
        let mean_extra = CATCH_UP / self.read_share - 1.0;
        let extra = self.owed.min((mean_extra + random::fraction()) as u64);
        self.owed -= extra;
        1 + extra
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs rounds of five samples. Returns how many samples were read, and how many stored.
    fn run(reading_ns: u64, rounds: u64) -> (u64, u64) {
        let (mut budget, mut cost, mut stored) = (Budget::new(Some(1_000_000)), Cost::default(), 0);
        for round in 1..=rounds {
            budget.plan_round(cost, round);
            for _ in 0..5 {
                if budget.was_paused_at(round) {
                    budget.skip();
                } else {
                    cost = Cost {
                        readings: cost.readings + 1,
                        total_ns: cost.total_ns + reading_ns,
                    };
                    stored += budget.copies();
                }
            }
        }
        (cost.readings, stored)
    }

    #[test]
    fn only_a_long_run_with_slow_readings_is_thinned_and_it_still_adds_up() {
        assert_eq!(run(50_000, 1000), (5000, 5000));
        assert_eq!(run(5000, 20_000), (100_000, 100_000));
        let (read, stored) = run(50_000, 20_000);
        assert!(
            (23_000..25_000).contains(&read) && (99_900..=100_000).contains(&stored),
            "{read} {stored}"
        );
    }
}
