//! How much a total differs by chance between two runs of one program.

use serde::{Deserialize, Serialize};

/// How often a comparison of two equal programs may call some change significant.
const FALSE_ALARMS: f64 = 0.002;
/// The fewest standard errors that count, however few things are compared.
const MIN_SIGMAS: f64 = 3.0;

/// How many standard errors a change needs when `tests` things are compared, each of which could
/// stand out by chance. It is the normal distribution's tail, solved for Bonferroni's share.
pub fn sigmas_needed(tests: usize) -> f64 {
    let square = 2.0 * (tests.max(1) as f64 / FALSE_ALARMS).ln();
    (square - (square * std::f64::consts::TAU).ln())
        .sqrt()
        .max(MIN_SIGMAS)
}

/// The sums from which the spread of some values follows.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Moments {
    count: u64,
    sum: f64,
    squares: f64,
}

impl Moments {
    pub fn add(&mut self, value: f64) {
        self.merge(Self {
            count: 1,
            sum: value,
            squares: value * value,
        });
    }

    pub fn merge(&mut self, other: Self) {
        self.count += other.count;
        self.sum += other.sum;
        self.squares += other.squares;
    }

    /// Makes the times of long instances stand for all `count` instances, whose own time is `sum`.
    ///
    /// Short calls are not looked at one by one. If the values have too much, that is the time of
    /// short callees, and all shrink alike. If they have too little, equal short instances are added.
    pub fn completed(mut self, count: u64, sum: f64) -> Self {
        if self.sum > sum {
            self.squares *= (sum / self.sum).powi(2);
            self.sum = sum;
        }
        if count > self.count {
            let (count, sum) = (count - self.count, sum - self.sum);
            self.merge(Self {
                count,
                sum,
                squares: sum * sum / count as f64,
            });
        }
        self
    }

    /// The variance of the sum, if each value is drawn anew in another run. One value shows none.
    pub fn variance_of_sum(self) -> f64 {
        if self.count < 2 {
            return 0.0;
        }
        let count = self.count as f64;
        (self.squares - self.sum * self.sum / count).max(0.0) * count / (count - 1.0)
    }

    /// The variance of a function's number of samples, where the values are the lengths of its
    /// streaks: the runs of consecutive samples that a thread had in it.
    ///
    /// A sampler is a clock, so a long stay in one function is measured to about one sample, and
    /// stays vary as the instances of a region do. Short stays make streaks of one, which are
    /// independent draws. No count is noisier than if all its samples were such draws.
    pub fn variance_of_samples(self) -> f64 {
        (self.count as f64 + self.variance_of_sum()).min(self.sum)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn moments(values: &[f64]) -> Moments {
        let mut moments = Moments::default();
        values.iter().for_each(|value| moments.add(*value));
        moments
    }

    #[test]
    fn more_tests_need_more_standard_errors() {
        // The exact quantiles are 3.48 and 3.94.
        assert_eq!(sigmas_needed(1), 3.0);
        assert!((sigmas_needed(8) - 3.48).abs() < 0.04 && (sigmas_needed(50) - 3.94).abs() < 0.04);
    }

    #[test]
    fn short_calls_count_as_equal_instances() {
        let whole = moments(&[50.0, 2.0, 2.0, 2.0]).variance_of_sum();
        assert_eq!(whole, 4.0 * 576.0);
        assert_eq!(moments(&[50.0]).completed(4, 56.0).variance_of_sum(), whole);
        assert_eq!(
            moments(&[100.0, 4.0, 4.0, 4.0])
                .completed(4, 56.0)
                .variance_of_sum(),
            whole
        );
    }

    #[test]
    fn only_long_and_even_streaks_are_less_noisy_than_independent_samples() {
        assert_eq!(moments(&[1.0; 300]).variance_of_samples(), 300.0);
        assert_eq!(moments(&[100.0; 3]).variance_of_samples(), 3.0);
        assert_eq!(moments(&[200.0, 1.0, 99.0]).variance_of_samples(), 300.0);
    }
}
