//! A set of instants, held as the ranges of time that make it up.

use crate::{Nanos, TimeRange};

/// Ranges of time, in order and apart.
#[derive(Clone, Default)]
pub struct TimeRangeSet {
    all: Vec<TimeRange>,
    /// For each range, the length of all that come before it.
    before: Vec<Nanos>,
}

impl TimeRangeSet {
    /// The set of these ranges. Ranges that touch are joined.
    pub fn new(mut ranges: Vec<TimeRange>) -> Self {
        ranges.sort_unstable_by_key(|range| range.from);
        let mut all = Vec::<TimeRange>::new();
        for range in ranges {
            match all.last_mut() {
                Some(last) if range.from <= last.to => last.to = last.to.max(range.to),
                _ => all.push(range),
            }
        }
        let mut before = Vec::new();
        let mut length = Nanos::ZERO;
        for range in &all {
            before.push(length);
            length = length.saturating_add(range.to - range.from);
        }
        Self { all, before }
    }

    /// The ranges, in order.
    pub fn ranges(&self) -> &[TimeRange] {
        &self.all
    }

    /// The pieces of `range` that lie inside.
    pub fn pieces(&self, range: TimeRange) -> impl Iterator<Item = TimeRange> {
        let later = self.after(range.from).iter();
        later
            .take_while(move |own| own.from < range.to)
            .map(move |own| own.within(range))
    }

    /// The pieces of `range` that lie outside.
    pub fn gaps(&self, range: TimeRange) -> Vec<TimeRange> {
        let mut gaps = Vec::new();
        let mut from = range.from;
        for piece in self.pieces(range) {
            gaps.push(TimeRange {
                from,
                to: piece.from,
            });
            from = piece.to;
        }
        gaps.push(TimeRange { from, to: range.to });
        gaps.retain(|gap| gap.from < gap.to);
        gaps
    }

    /// How much of the time from `from` to `to` lies inside.
    pub fn overlap(&self, from: Nanos, to: Nanos) -> Nanos {
        self.length_until(to)
            .saturating_sub(self.length_until(from))
    }

    /// How much of the time before `time` lies inside.
    fn length_until(&self, time: Nanos) -> Nanos {
        let begun = self.all.partition_point(|range| range.from < time);
        let Some(index) = begun.checked_sub(1) else {
            return Nanos::ZERO;
        };
        let last = self.all[index];
        self.before[index] + (last.to.min(time) - last.from)
    }

    /// The ranges that end after `time`.
    pub(crate) fn after(&self, time: Nanos) -> &[TimeRange] {
        &self.all[self.all.partition_point(|range| range.to <= time)..]
    }

    /// Whether `time` lies in one of the ranges.
    pub fn contains(&self, time: Nanos) -> bool {
        self.after(time)
            .first()
            .is_some_and(|range| range.from <= time)
    }
}
