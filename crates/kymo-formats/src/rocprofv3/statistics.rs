//! The spread of some durations.

/// Of durations, in nanoseconds.
#[derive(Clone, Default)]
#[allow(missing_docs)]
pub struct Statistics {
    pub calls: u64,
    pub total: u64,
    pub least: u64,
    pub most: u64,
    pub mean: f64,
    /// Of the differences from the mean.
    squares: f64,
}

impl Statistics {
    pub(crate) fn add(&mut self, duration: u64) {
        self.least = if self.calls == 0 { duration } else { self.least.min(duration) };
        (self.calls, self.total, self.most) =
            (self.calls + 1, self.total.saturating_add(duration), self.most.max(duration));
        let before = std::mem::replace(&mut self.mean, self.total as f64 / self.calls as f64);
        self.squares += (duration as f64 - before) * (duration as f64 - self.mean);
    }

    /// Of the sample.
    pub fn variance(&self) -> f64 {
        self.squares.max(0.0) / (self.calls.max(2) - 1) as f64
    }

    pub(crate) fn sum_of_squares(&self) -> f64 {
        self.squares + self.mean * self.total as f64
    }
}
