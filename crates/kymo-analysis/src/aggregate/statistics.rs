//! The spread of one metric over calls.

/// Of durations, or of another metric's values.
#[derive(Clone, Copy, Default)]
#[allow(missing_docs)]
pub struct Statistics {
    pub calls: u64,
    pub total: u64,
    pub least: u64,
    pub most: u64,
    /// The squared differences from the mean. The values' own squares would round a small spread away.
    scatter: f64,
}

impl Statistics {
    /// Of `calls` that each have `value`.
    pub fn of_equal(calls: u64, value: f64) -> Self {
        let (total, each) = (
            value * calls as f64,
            if calls > 0 { value as u64 } else { 0 },
        );
        Self {
            calls,
            total: total as u64,
            least: each,
            most: each,
            scatter: 0.0,
        }
    }

    /// Takes in one call.
    pub fn add(&mut self, value: u64) {
        self.merge(Self {
            calls: 1,
            total: value,
            least: value,
            most: value,
            scatter: 0.0,
        });
    }

    /// Takes in the calls of `other`.
    pub fn merge(&mut self, other: Self) {
        let calls = self.calls + other.calls;
        if other.calls > 0 {
            self.least = if self.calls == 0 {
                other.least
            } else {
                self.least.min(other.least)
            };
            let weight = self.calls as f64 * other.calls as f64 / calls as f64;
            self.scatter += other.scatter + weight * (other.mean() - self.mean()).powi(2);
        }
        (self.calls, self.total, self.most) = (
            calls,
            self.total.saturating_add(other.total),
            self.most.max(other.most),
        );
    }

    /// Zero without any.
    pub fn mean(&self) -> f64 {
        self.total as f64 / self.calls.max(1) as f64
    }

    /// Of the sample.
    pub fn variance(&self) -> f64 {
        self.scatter / (self.calls.max(2) - 1) as f64
    }

    /// Of the values.
    pub fn sum_of_squares(&self) -> f64 {
        self.scatter + self.mean() * self.total as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_spread_is_the_same_however_long_the_calls_are_and_however_they_are_grouped() {
        let differences = [2, 4, 4, 4, 5, 5, 7, 9];
        for (base, cut) in [0, 1_000_000_000]
            .into_iter()
            .flat_map(|it| (0..=8).map(move |at| (it, at)))
        {
            let mut groups = [Statistics::default(); 2];
            for (index, it) in differences.into_iter().enumerate() {
                groups[usize::from(index >= cut)].add(base + it);
            }
            let [mut all, rest] = groups;
            all.merge(rest);
            assert_eq!((all.calls, all.least, all.most), (8, base + 2, base + 9));
            assert!(
                (all.variance() - 32.0 / 7.0).abs() < 1e-5,
                "{} at {base}",
                all.variance()
            );
            let squares: f64 = differences
                .iter()
                .map(|it| ((base + it) as f64).powi(2))
                .sum();
            assert!((all.sum_of_squares() / squares - 1.0).abs() < 1e-12);
        }
    }
}
