//! A list of intervals whose length is bounded. When it grows too long, it keeps only those in an
//! *excerpt*, which is a few stretches of time that are spread over the run.

use kymo_store::{Nanos, Run, TimeRange, TimeRangeSet};
use serde::{Deserialize, Serialize};

use super::excerpt::Excerpt;
use super::interval::Interval;
use super::quota::quota;
use crate::id_map::IdMap;

/// The intervals of a run, or of an excerpt of it.
#[derive(Serialize, Deserialize)]
pub struct KeptIntervals {
    /// The intervals, in no order.
    pub all: Vec<Interval>,
    quota: usize,
    excerpt: Excerpt,
    /// The time from the first interval that was added to the last, whether they are kept or not.
    span: Option<TimeRange>,
    /// The times of which the lists that were merged into this one lack intervals.
    dropped_by_others: Vec<TimeRange>,
}

impl KeptIntervals {
    pub fn new(run: &Run) -> Self {
        Self {
            all: Vec::new(),
            quota: quota(run),
            excerpt: Excerpt::whole(run.start),
            span: None,
            dropped_by_others: Vec::new(),
        }
    }

    pub fn add(&mut self, interval: Interval) {
        let span = self.span.get_or_insert(interval.range());
        span.from = span.from.min(interval.start);
        span.to = span.to.max(interval.end);
        if self.excerpt.touches(interval.start, interval.end) {
            self.all.push(interval);
            while self.all.len() > self.quota {
                self.halve();
            }
        }
    }

    /// Keeps about `quota` intervals at most, in few enough stretches. Call it after the last `add`.
    pub fn limit_to(&mut self, quota: usize) {
        self.quota = quota;
        while self.all.len() > self.quota || self.excerpt.is_too_fine_for(self.length()) {
            self.halve();
        }
    }

    /// Ends the adding.
    pub fn finish(mut self) -> Self {
        self.limit_to(self.quota);
        self
    }

    fn length(&self) -> Nanos {
        self.span.unwrap_or_default().length()
    }

    fn halve(&mut self) {
        let (count, was_halved) = (self.all.len(), self.excerpt.halve(self.length()));
        let excerpt = self.excerpt;
        self.all
            .retain(|interval| excerpt.touches(interval.start, interval.end));
        // Intervals that outlast a period, such as those of idle threads, stay in any excerpt. If
        // they are most of the list, halving again would only lose the others.
        if !was_halved || self.all.len() > count - count / 8 {
            self.quota = self.quota.max(count + count / 2);
        }
    }

    pub fn is_whole(&self) -> bool {
        self.excerpt.is_whole() && self.dropped_by_others.is_empty()
    }

    /// The times of which intervals are missing.
    fn dropped(&self) -> Vec<TimeRange> {
        let mut dropped = self.dropped_by_others.clone();
        if let Some(span) = self.span.filter(|_| !self.excerpt.is_whole()) {
            dropped.extend(TimeRangeSet::new(self.excerpt.stretches(span)).gaps(span));
        }
        dropped
    }

    /// The stretches of `range` of which all intervals are here.
    pub fn stretches(&self, range: TimeRange) -> Vec<TimeRange> {
        TimeRangeSet::new(self.dropped()).gaps(range)
    }

    pub fn merge(&mut self, other: Self, ids: &IdMap) {
        let mut dropped = std::mem::take(&mut self.dropped_by_others);
        dropped.extend(other.dropped().into_iter().map(|range| TimeRange {
            from: ids.time(range.from),
            to: ids.time(range.to),
        }));
        self.dropped_by_others = TimeRangeSet::new(dropped).ranges().to_vec();
        let translated = other.all.into_iter().map(|item| item.translated(ids));
        self.all.extend(translated);
    }
}

#[cfg(test)]
mod tests {
    use kymo_store::ThreadId;

    use super::*;
    use crate::aggregate::interval::Content;

    #[test]
    fn every_interval_of_a_kept_stretch_is_there_and_the_list_is_bounded() {
        let mut list = KeptIntervals::new(&Run::default());
        list.quota = 1000;
        let starts = || (0..100_000).map(Nanos::from_micros);
        for start in starts() {
            list.add(Interval {
                start,
                end: start + Nanos(500),
                content: Content::Preempted(ThreadId(0)),
            });
        }
        let kept = list.finish();
        let stretches = kept.stretches(TimeRange::ALL);
        assert!(kept.all.len() <= 1000 && stretches.len() >= 16);
        for stretch in stretches {
            let here = kept.all.iter().filter(|item| stretch.contains(item.start));
            let all = starts().filter(|start| stretch.contains(*start));
            assert_eq!(here.count(), all.count());
        }
    }
}
