//! A list of intervals whose length is bounded. When it grows too long, it keeps only those in an
//! *excerpt*, which is a few stretches of time that are spread over the run.

use kymo_store::{Nanos, Run, TimeRange, TimeRangeSet};
use serde::{Deserialize, Serialize};

use super::excerpt::Excerpt;
use super::id_map::IdMap;
use super::interval::Interval;
use super::quota::quota;

/// The intervals of a run, or of an excerpt of it.
#[derive(Default, Serialize, Deserialize)]
pub struct KeptIntervals {
    /// The intervals, in no order.
    pub all: Vec<Interval>,
    /// The times of which intervals are missing, in order.
    dropped: Vec<TimeRange>,
}

impl KeptIntervals {
    pub fn is_whole(&self) -> bool {
        self.dropped.is_empty()
    }

    /// The stretches of `range` of which all intervals are here.
    pub fn stretches(&self, range: TimeRange) -> Vec<TimeRange> {
        TimeRangeSet::new(self.dropped.clone()).gaps(range)
    }

    pub fn merge(&mut self, other: Self, ids: &IdMap) {
        let translated = other.all.into_iter().map(|item| item.translated(ids));
        self.all.extend(translated);
        for range in other.dropped {
            self.dropped.push(TimeRange {
                from: ids.time(range.from),
                to: ids.time(range.to),
            });
        }
        let joined = TimeRangeSet::new(std::mem::take(&mut self.dropped));
        self.dropped = joined.ranges().to_vec();
    }
}

/// Gathers [`KeptIntervals`].
pub struct IntervalList {
    all: Vec<Interval>,
    quota: usize,
    excerpt: Excerpt,
    /// The time from the first interval to the last, whether they are kept or not.
    span: Option<TimeRange>,
}

impl IntervalList {
    pub fn new(run: &Run) -> Self {
        Self {
            all: Vec::new(),
            quota: quota(run),
            excerpt: Excerpt::whole(run.start),
            span: None,
        }
    }

    pub fn add(&mut self, interval: Interval) {
        let span = self.span.get_or_insert(interval.range());
        span.from = span.from.min(interval.start);
        span.to = span.to.max(interval.end);
        let length = span.length();
        if self.excerpt.touches(interval.start, interval.end) {
            self.all.push(interval);
            while self.all.len() > self.quota {
                self.halve(length);
            }
        }
    }

    fn halve(&mut self, length: Nanos) {
        let (count, was_halved) = (self.all.len(), self.excerpt.halve(length));
        let excerpt = self.excerpt;
        self.all
            .retain(|interval| excerpt.touches(interval.start, interval.end));
        // Intervals that outlast a period, such as those of idle threads, stay in any excerpt.
        if !was_halved || self.all.len() == count {
            self.quota = self.quota.max(count + count / 2);
        }
    }

    pub fn finish(mut self) -> KeptIntervals {
        let mut dropped = Vec::new();
        if let Some(span) = self.span.filter(|_| !self.excerpt.is_whole()) {
            while self.excerpt.is_too_fine_for(span.length()) {
                self.halve(span.length());
            }
            dropped = TimeRangeSet::new(self.excerpt.stretches(span)).gaps(span);
        }
        KeptIntervals {
            all: self.all,
            dropped,
        }
    }
}

#[cfg(test)]
mod tests {
    use kymo_store::ThreadId;

    use super::*;
    use crate::aggregate::interval::Content;

    #[test]
    fn every_interval_of_a_kept_stretch_is_there_and_the_list_is_bounded() {
        let mut list = IntervalList::new(&Run::default());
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
