//! The count, the sum and the sum of squares of some values.
//!
//! `kymo diff` estimates from them how much the values' total would differ by chance in another run
//! of the same program.

use serde::{Deserialize, Serialize};

/// The sums from which the spread of some values follows.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Moments {
    count: u64,
    sum: f64,
    squares: f64,
}

impl Moments {
    /// Takes in one value.
    pub fn add(&mut self, value: f64) {
        self.merge(Self {
            count: 1,
            sum: value,
            squares: value * value,
        });
    }

    /// Takes in the values of `other`.
    pub fn merge(&mut self, other: Self) {
        self.count += other.count;
        self.sum += other.sum;
        self.squares += other.squares;
    }

    /// Makes the times of a function's long calls stand for all its `count` calls, whose own time
    /// is `sum`.
    ///
    /// Short calls are not looked at one by one. If the values have too much, that is the time of
    /// short callees, and all shrink alike. If they have too little, equal short calls are added.
    pub fn completed(mut self, count: u64, sum: f64) -> Self {
        if self.sum > sum {
            // Scaling every value by k scales the squares by k².
            self.squares *= (sum / self.sum).powi(2);
            self.sum = sum;
        }
        if count > self.count {
            // n equal values with the sum s have the squares n·(s/n)² = s²/n.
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
    ///
    /// One value has the sample variance (Σx² − (Σx)²/n) / (n − 1), and a sum of n has n times that.
    pub fn variance_of_sum(self) -> f64 {
        if self.count < 2 {
            return 0.0;
        }
        let count = self.count as f64;
        (self.squares - self.sum * self.sum / count).max(0.0) * count / (count - 1.0)
    }

    /// The variance of a function's number of samples, where the values are the lengths of its
    /// streaks: the series of consecutive samples that a thread had in it.
    ///
    /// A sampler is a clock, so it measures each visit to a function to about one sample, which adds
    /// a variance of 1 for each streak. Visits also vary in length, as calls do. Short visits make
    /// streaks of one, which are independent draws whose variance equals their number. No count is
    /// noisier than if all its samples were such draws.
    pub fn variance_of_samples(self) -> f64 {
        (self.count as f64 + self.variance_of_sum()).min(self.sum)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn moments(values: &[f64]) -> Moments {
        let mut moments = Moments::default();
        for value in values {
            moments.add(*value);
        }
        moments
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
