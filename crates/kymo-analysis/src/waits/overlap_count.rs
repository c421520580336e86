//! Counts how many of some ranges of time cover each instant, such as how many ranks are waiting.

use kymo_store::{Nanos, TimeRange};

/// A count that changes over time.
pub struct OverlapCount {
    /// Each time at which the count changes, with its value from then on. It starts at zero.
    changes: Vec<(Nanos, u32)>,
}

impl OverlapCount {
    pub fn of(ranges: impl IntoIterator<Item = TimeRange>) -> Self {
        let mut edges = Vec::new();
        for range in ranges.into_iter().filter(|range| range.from < range.to) {
            edges.extend([(range.from, 1), (range.to, -1)]);
        }
        edges.sort_unstable();
        let mut count = 0u32;
        let changes = edges.into_iter().map(|(time, change)| {
            count = count.saturating_add_signed(change);
            (time, count)
        });
        Self {
            changes: changes.collect(),
        }
    }

    /// The highest count.
    pub fn peak(&self) -> u32 {
        let counts = self.changes.iter().map(|(_, count)| *count);
        counts.max().unwrap_or(0)
    }

    /// The mean of `value` of the count over `range`, or its value at an instant.
    pub fn mean(&self, range: TimeRange, value: impl Fn(u32) -> f64) -> f64 {
        let next = self
            .changes
            .partition_point(|(time, _)| *time <= range.from);
        let mut count = next.checked_sub(1).map_or(0, |last| self.changes[last].1);
        if range.length().is_zero() {
            return value(count);
        }
        let (mut from, mut sum) = (range.from, 0.0);
        for &(time, later) in self.changes[next..]
            .iter()
            .take_while(|(time, _)| *time < range.to)
        {
            sum += (time - from).as_f64() * value(count);
            (from, count) = (time, later);
        }
        (sum + (range.to - from).as_f64() * value(count)) / range.length().as_f64()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn range(from: u64, to: u64) -> TimeRange {
        TimeRange {
            from: Nanos(from),
            to: Nanos(to),
        }
    }

    #[test]
    fn overlapping_ranges_add_up() {
        let level = OverlapCount::of([range(0, 10), range(5, 20), range(20, 25)]);
        assert_eq!(level.peak(), 2);
        assert_eq!(level.mean(range(0, 30), f64::from), 1.0);
        assert_eq!(level.mean(range(7, 7), f64::from), 2.0);
    }
}
