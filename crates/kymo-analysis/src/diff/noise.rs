//! Decides whether a time differs between two runs by more than chance, and by enough to matter.

use std::f64::consts::TAU;

/// How often a comparison of two equal programs may call some change significant.
const FALSE_ALARMS: f64 = 0.002;
/// The fewest standard errors that count, however few things are compared.
const MIN_SIGMAS: f64 = 3.0;
/// No shorter change can be told from the scheduler's whims.
const MIN_CHANGE_NS: f64 = 5e6;

/// How many standard errors a change needs when `tests` things are compared, each of which could
/// stand out by chance.
///
/// By Bonferroni's rule, each may do so with the probability p = [`FALSE_ALARMS`] / `tests`. The
/// normal distribution's tail beyond z is about e^(−z²/2) / (z·√(2π)). Setting that to p gives
/// z² = s − ln(2π·z²) with s = 2·ln(1/p), and s is close enough to z² inside the logarithm.
fn sigmas_needed(tests: usize) -> f64 {
    let s = 2.0 * (tests.max(1) as f64 / FALSE_ALARMS).ln();
    (s - (s * TAU).ln()).sqrt().max(MIN_SIGMAS)
}

/// A time in one run, with how much it varies by chance.
#[derive(Clone, Copy, Default)]
pub struct Estimate {
    pub time: u64,
    pub variance: f64,
}

impl std::ops::AddAssign for Estimate {
    fn add_assign(&mut self, other: Self) {
        self.time = self.time.saturating_add(other.time);
        self.variance += other.variance;
    }
}

/// The time of one thing in both runs.
#[derive(Clone, Copy, Default)]
pub struct Comparison {
    pub before: Estimate,
    pub after: Estimate,
}

impl Comparison {
    /// The standard error of the difference. The runs are independent, so their variances add.
    pub fn noise(self) -> f64 {
        (self.before.variance + self.after.variance).sqrt()
    }

    fn is_in_both(self) -> bool {
        self.before.time > 0 && self.after.time > 0
    }
}

/// What the comparisons of one kind, such as those of all sampled functions, are judged by.
pub struct Criteria {
    /// The smallest change that matters.
    floor: f64,
    /// How many standard errors a change needs.
    sigmas: f64,
    /// The sum of the things that both runs have.
    common: Comparison,
}

impl Criteria {
    /// Makes the criteria for `all` comparisons of a kind. A change matters from `min_share` of
    /// their time in the earlier run on.
    pub fn new(all: &[Comparison], min_share: f64) -> Self {
        let total: f64 = all.iter().map(|times| times.before.time as f64).sum();
        let floor = (min_share * total).max(MIN_CHANGE_NS);
        let mut tests = 0;
        let mut common = Comparison::default();
        for times in all {
            // A thing that stays below the floor cannot raise a false alarm.
            if times.before.time.max(times.after.time) as f64 >= floor {
                tests += 1;
            }
            if times.is_in_both() {
                common.before += times.before;
                common.after += times.after;
            }
        }
        Self {
            floor,
            sigmas: sigmas_needed(tests),
            common,
        }
    }

    fn threshold(&self, times: Comparison) -> f64 {
        self.floor.max(self.sigmas * times.noise())
    }

    /// Whether the change in `times` is beyond the noise, and large enough to matter.
    pub fn is_significant(&self, times: Comparison) -> bool {
        times.before.time.abs_diff(times.after.time) as f64 >= self.threshold(times)
    }

    /// Whether `times` has gone no significant way further than the rest of its kind has.
    pub fn follows_the_rest(&self, times: Comparison) -> bool {
        let before = times.before.time as f64;
        let after = times.after.time as f64;
        let rest_before = self.common.before.time.saturating_sub(times.before.time) as f64;
        let rest_after = self.common.after.time.saturating_sub(times.after.time) as f64;
        // A rest that is smaller than this one thing says too little about the machine.
        if !times.is_in_both() || rest_before < before || rest_after == 0.0 {
            return false;
        }
        // On a machine that is slower or faster overall, everything changes by the same factor.
        let expected = before * rest_after / rest_before;
        let excess = if after > before {
            after - expected
        } else {
            expected - after
        };
        excess < self.threshold(times)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn comparison(times: [u64; 2], variance: f64) -> Comparison {
        let [before, after] = times.map(|time| Estimate { time, variance });
        Comparison { before, after }
    }

    /// Whether a function with these times follows a program with those, at an error of 2.
    fn follows(own: [u64; 2], all: [u64; 2]) -> bool {
        let criteria = Criteria {
            floor: 1.0,
            sigmas: 3.0,
            common: comparison(all, 2.0),
        };
        criteria.follows_the_rest(comparison(own, 2.0))
    }

    #[test]
    fn more_tests_need_more_standard_errors() {
        // The exact quantiles are 3.48 and 3.94.
        assert_eq!(sigmas_needed(1), 3.0);
        assert!((sigmas_needed(8) - 3.48).abs() < 0.04 && (sigmas_needed(50) - 3.94).abs() < 0.04);
    }

    #[test]
    fn a_change_must_pass_both_the_floor_and_the_noise() {
        let criteria = Criteria::new(&[comparison([1_000_000_000; 2], 0.0)], 0.02);
        assert!(!criteria.is_significant(comparison([0, 19_000_000], 0.0)));
        assert!(criteria.is_significant(comparison([0, 21_000_000], 0.0)));
        assert!(!criteria.is_significant(comparison([0, 21_000_000], 1e14)));
    }

    #[test]
    fn a_change_is_shared_only_as_far_as_the_rest_has_gone_the_same_way() {
        assert!(follows([100, 120], [800, 960]));
        assert!(follows([100, 80], [800, 640]));
        assert!(!follows([100, 120], [800, 820]));
        assert!(!follows([100, 140], [800, 980]));
        assert!(!follows([100, 120], [800, 680]));
    }

    #[test]
    fn a_small_rest_excuses_nothing() {
        assert!(!follows([100, 120], [110, 135]));
    }
}
