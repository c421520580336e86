//! Keeps where each thread was at each time, so that a finding can say what a thread ran while
//! others waited for it.
//!
//! The entries are *stays* at a site, which is a reduced stack. If there are too many, short ones
//! are dropped at random and the rest count for them, which keeps every share fair.

use kymo_store::{Nanos, Run, Sample, StateSpan, ThreadId, ThreadState, TimeRange, fingerprint};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::profile::SampleSum;
use crate::aggregate::accumulator::Accumulator;
use crate::aggregate::quota::quota;
use crate::id_map::IdMap;
use crate::stacks::site_reader::KnownSite;
use crate::stacks::sites::{SiteId, Sites};

/// The weight below which stays are first dropped. It is doubled each time that they are too many.
const FIRST_THRESHOLD: Nanos = Nanos::from_micros(100);

/// Some of a thread's time at one site.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Stay {
    /// The moment of a sample, or the start of a wait.
    pub time: Nanos,
    /// How much of the thread's time it stands for.
    pub weight: Nanos,
    pub site: SiteId,
    pub kind: StayKind,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum StayKind {
    /// The thread ran at that moment.
    Running,
    /// The thread slept from that moment on, for the whole weight.
    Asleep,
    /// The thread slept at that moment, in a short wait that counts for others too.
    BrieflyAsleep,
}

impl Stay {
    /// The time that is known to have been spent at the site. For a sample it is an instant.
    pub fn range(&self) -> TimeRange {
        let length = match self.kind {
            StayKind::Asleep => self.weight,
            _ => Nanos::ZERO,
        };
        TimeRange {
            from: self.time,
            to: self.time.saturating_add(length),
        }
    }

    /// Keeps a stay that is lighter than `threshold` by chance, and gives it that weight.
    fn thinned(self, threshold: Nanos) -> Option<Self> {
        if self.weight >= threshold {
            return Some(self);
        }
        let draw = fingerprint(&[self.time.0, threshold.0]) % threshold.0;
        (draw < self.weight.0).then(|| Self {
            time: self.time + self.range().length() / 2,
            weight: threshold,
            kind: match self.kind {
                StayKind::Running => StayKind::Running,
                _ => StayKind::BrieflyAsleep,
            },
            ..self
        })
    }
}

/// Where the threads of a run were.
#[derive(Default, Serialize, Deserialize)]
pub struct StackTimeline {
    pub sites: Sites,
    /// The stays of each [`ThreadId`], in order of time.
    pub threads: Vec<Vec<Stay>>,
    /// All samples by their site, including those that were dropped.
    pub samples: FxHashMap<SiteId, SampleSum>,
    /// The weight below which stays are dropped by chance.
    threshold: Nanos,
}

impl StackTimeline {
    /// Drops stays until there are at most `quota`, and returns how many are left.
    pub fn limit_to(&mut self, quota: usize) -> usize {
        loop {
            let count = self.threads.iter().map(Vec::len).sum();
            if count <= quota || self.threshold == Nanos::MAX {
                return count;
            }
            self.threshold = self.threshold.saturating_mul(2).max(FIRST_THRESHOLD);
            for stays in &mut self.threads {
                let kept = stays.iter().filter_map(|stay| stay.thinned(self.threshold));
                *stays = kept.collect();
            }
        }
    }

    /// The stays of `thread` that reach into `range`.
    pub fn stays(&self, thread: ThreadId, range: TimeRange) -> &[Stay] {
        let stays = &self.threads[thread.index()];
        let mut first = stays.partition_point(|stay| stay.time < range.from);
        if first > 0 && stays[first - 1].range().to > range.from {
            first -= 1;
        }
        let end = stays.partition_point(|stay| stay.time < range.to);
        &stays[first..end.max(first)]
    }
}

/// The accumulator of a [`StackTimeline`]. The aggregator adds the sites at the end.
pub struct StayCollector {
    timeline: StackTimeline,
    is_clock: bool,
    count: usize,
    quota: usize,
}

impl StayCollector {
    fn add(&mut self, thread: ThreadId, stay: Stay) {
        let Some(stay) = stay.thinned(self.timeline.threshold) else {
            return;
        };
        self.timeline.threads[thread.index()].push(stay);
        self.count += 1;
        if self.count > self.quota {
            self.count = self.timeline.limit_to(self.quota);
        }
    }
}

impl Accumulator<'_> for StayCollector {
    type Output = StackTimeline;

    fn new(run: &Run) -> Self {
        Self {
            timeline: StackTimeline {
                threads: vec![Vec::new(); run.threads.len()],
                ..StackTimeline::default()
            },
            is_clock: run.sampling.is_clock,
            count: 0,
            quota: quota(run),
        }
    }

    fn sample(&mut self, sample: &Sample, known: KnownSite) {
        *self.timeline.samples.entry(known.id).or_default() += SampleSum {
            weight: sample.weight,
            count: 1,
        };
        // Samples of other events are no time.
        if self.is_clock {
            let stay = Stay {
                time: sample.time,
                weight: Nanos(sample.weight),
                site: known.id,
                kind: StayKind::Running,
            };
            self.add(sample.thread, stay);
        }
    }

    fn span(&mut self, span: &StateSpan, known: Option<KnownSite>) {
        if let (ThreadState::Blocked, Some(known)) = (span.state, known) {
            let stay = Stay {
                time: span.start,
                weight: span.end - span.start,
                site: known.id,
                kind: StayKind::Asleep,
            };
            self.add(span.thread, stay);
        }
    }

    fn finish(mut self) -> StackTimeline {
        for stays in &mut self.timeline.threads {
            stays.sort_by_key(|stay| stay.time);
        }
        self.timeline
    }

    fn merge(into: &mut StackTimeline, other: StackTimeline, ids: &IdMap) {
        let translate = into.sites.merge(&other.sites, ids);
        for (site, samples) in other.samples {
            *into.samples.entry(translate(site)).or_default() += samples;
        }
        for (thread, stays) in ThreadId::enumerate(other.threads) {
            let translated = stays.into_iter().map(|stay| Stay {
                time: ids.time(stay.time),
                site: translate(stay.site),
                ..stay
            });
            into.threads[ids.thread(thread).index()].extend(translated);
        }
    }
}

#[cfg(test)]
mod tests {
    use kymo_store::Thread;

    use super::*;
    use crate::stacks::sites::Site;

    #[test]
    fn dropping_stays_keeps_their_total_and_the_long_ones() {
        let mut run = Run::default();
        run.threads.push(Thread::default());
        let mut collector = StayCollector::new(&run);
        collector.quota = 2000;
        let site = Sites::default().add(Site::default());
        let sleep = |start, length| Stay {
            time: Nanos::from_millis(start),
            weight: Nanos::from_millis(length),
            site,
            kind: StayKind::Asleep,
        };
        collector.add(ThreadId(0), sleep(0, 1000));
        for start in 1000..100_000 {
            collector.add(ThreadId(0), sleep(start, 1));
        }
        let stays = &collector.finish().threads[0];
        let total: Nanos = stays.iter().map(|stay| stay.weight).sum();
        assert!(stays.len() <= 2000 && stays[0].kind == StayKind::Asleep);
        assert!((total.as_secs_f64() - 100.0).abs() < 10.0, "{total}");
    }
}
