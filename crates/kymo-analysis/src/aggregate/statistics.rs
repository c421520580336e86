//! The count, sum, extremes and variance of some values, such as the durations of a function's
//! calls. They are kept up to date without storing the values.

/// Running statistics with one value for each call.
#[derive(Clone, Copy, Default)]
pub struct Statistics {
    /// How many values there are.
    pub calls: u64,
    /// The sum of the values.
    pub total: u64,
    /// The smallest value, or zero without any.
    pub min: u64,
    /// The largest value, or zero without any.
    pub max: u64,
    /// The sum of the squared differences from the mean. With the values' own squares in its
    /// place, a small spread of large values would be rounded away.
    scatter: f64,
}

impl Statistics {
    /// The statistics of `calls` that each have `value`.
    pub fn of_equal(calls: u64, value: f64) -> Self {
        let each = if calls > 0 { value as u64 } else { 0 };
        Self {
            calls,
            total: (value * calls as f64) as u64,
            min: each,
            max: each,
            scatter: 0.0,
        }
    }

    /// Takes in the value of one call.
    pub fn add(&mut self, value: u64) {
        self.merge(Self {
            calls: 1,
            total: value,
            min: value,
            max: value,
            scatter: 0.0,
        });
    }

    /// Takes in the calls of `other`.
    pub fn merge(&mut self, other: Self) {
        let calls = self.calls + other.calls;
        if other.calls > 0 {
            self.min = if self.calls == 0 {
                other.min
            } else {
                self.min.min(other.min)
            };
            // Take groups of a and b values whose means are d apart. The joint mean lies d·b/(a+b)
            // from the first mean and d·a/(a+b) from the second. Measuring from it adds
            // a·(d·b/(a+b))² + b·(d·a/(a+b))² = d²·ab/(a+b) to the two scatters.
            let weight = self.calls as f64 * other.calls as f64 / calls as f64;
            self.scatter += other.scatter + weight * (other.mean() - self.mean()).powi(2);
        }
        self.calls = calls;
        self.total = self.total.saturating_add(other.total);
        self.max = self.max.max(other.max);
    }

    /// The mean of the values, or zero without any.
    pub fn mean(&self) -> f64 {
        self.total as f64 / self.calls.max(1) as f64
    }

    /// The sample variance, which divides by one less than the number of values.
    pub fn variance(&self) -> f64 {
        self.scatter / (self.calls.max(2) - 1) as f64
    }

    /// The sum of the values' squares. It follows from Σ(x − mean)² = Σx² − mean·Σx.
    pub fn sum_of_squares(&self) -> f64 {
        self.scatter + self.mean() * self.total as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn statistics(values: &[u64]) -> Statistics {
        let mut statistics = Statistics::default();
        for value in values {
            statistics.add(*value);
        }
        statistics
    }

    #[test]
    fn the_spread_is_the_same_however_long_the_calls_are_and_however_they_are_grouped() {
        for base in [0, 1_000_000_000] {
            let values = [2, 4, 4, 4, 5, 5, 7, 9].map(|difference| base + difference);
            let squares: f64 = values.iter().map(|value| (*value as f64).powi(2)).sum();
            for cut in 0..=values.len() {
                let mut all = statistics(&values[..cut]);
                all.merge(statistics(&values[cut..]));
                assert_eq!((all.calls, all.min, all.max), (8, base + 2, base + 9));
                assert!(
                    (all.variance() - 32.0 / 7.0).abs() < 1e-5,
                    "{} at {base}",
                    all.variance()
                );
                assert!((all.sum_of_squares() / squares - 1.0).abs() < 1e-12);
            }
        }
    }
}
