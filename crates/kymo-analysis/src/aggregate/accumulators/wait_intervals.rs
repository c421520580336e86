//! Keeps the longest waits of threads, and the longest stretches of work on GPU streams.
//!
//! The critical path is traced through these intervals. A run can have any number of them, so the
//! shortest are dropped whenever too many have gathered.

use std::cmp::Reverse;

use kymo_store::{DeviceId, NameId, Nanos, Note, ProcessId, Run, StateSpan, ThreadId, ThreadState};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::aggregate::accumulator::{Accumulator, EndedRegion, ProcessGpuEvent};
use crate::aggregate::id_map::IdMap;
use crate::aggregate::wait_class::{NameClasses, WaitClass, WaitSite};

/// How many intervals are sure to be kept for a whole job. Its ranks share them.
const KEPT_BY_JOB: usize = 1 << 16;
/// How many are kept for a rank, however large its job is.
const MIN_KEPT: usize = 64;
/// Work that follows other work as closely as this was queued behind it.
pub const QUEUE_DELAY: Nanos = Nanos::from_micros(10);

/// A queue of work on a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct GpuStreamId {
    /// The process that owns the stream.
    pub process: ProcessId,
    /// The GPU that runs it.
    pub device: DeviceId,
    /// The stream's number within its process.
    pub number: u32,
}

/// A time in which a thread waited.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Wait {
    pub start: Nanos,
    pub end: Nanos,
    pub thread: ThreadId,
    pub class: WaitClass,
    /// The rank whose message has ended the wait, if it was a receive.
    pub sender: Option<u32>,
}

impl Wait {
    pub fn duration(&self) -> Nanos {
        self.end - self.start
    }
}

/// A time in which a stream ran kernels and copies back to back.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct StreamWork {
    pub start: Nanos,
    pub end: Nanos,
    pub stream: GpuStreamId,
    /// The thread that has launched the first of them.
    pub launcher: Option<ThreadId>,
}

/// An interval of either kind. The two compete for the same room.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Interval {
    Wait(Wait),
    Work(StreamWork),
}

impl Interval {
    fn duration(&self) -> Nanos {
        match self {
            Self::Wait(wait) => wait.duration(),
            Self::Work(work) => work.end - work.start,
        }
    }

    fn translated(self, ids: &IdMap) -> Self {
        match self {
            Self::Wait(wait) => Self::Wait(Wait {
                start: ids.time(wait.start),
                end: ids.time(wait.end),
                thread: ids.thread(wait.thread),
                ..wait
            }),
            Self::Work(StreamWork {
                start,
                end,
                stream,
                launcher,
            }) => Self::Work(StreamWork {
                start: ids.time(start),
                end: ids.time(end),
                stream: GpuStreamId {
                    process: ids.process(stream.process),
                    device: ids.device(stream.device),
                    ..stream
                },
                launcher: launcher.map(|thread| ids.thread(thread)),
            }),
        }
    }
}

/// The longest of the intervals that were added.
#[derive(Serialize, Deserialize)]
pub struct LongestIntervals {
    /// The intervals, in no order.
    pub all: Vec<Interval>,
    /// How many stay when the list is trimmed, which is done at twice that length.
    kept: usize,
    /// The longest duration that was dropped. No interval up to that length is taken any more.
    threshold: Nanos,
}

impl LongestIntervals {
    fn new(kept: usize) -> Self {
        Self {
            all: Vec::new(),
            kept,
            threshold: Nanos::ZERO,
        }
    }

    fn add(&mut self, interval: Interval) {
        if interval.duration() <= self.threshold {
            return;
        }
        self.all.push(interval);
        if self.all.len() > 2 * self.kept {
            let longest_first = |interval: &Interval| Reverse(interval.duration());
            let (_, first_dropped, _) = self
                .all
                .select_nth_unstable_by_key(self.kept, longest_first);
            self.threshold = first_dropped.duration();
            self.all.truncate(self.kept);
        }
    }
}

/// How many intervals `run` may keep: the share of its job's that its own ranks have.
fn quota(run: &Run) -> usize {
    let own_ranks = run
        .processes
        .iter()
        .filter(|process| process.rank.is_some())
        .count();
    let job_size = run
        .processes
        .iter()
        .filter_map(|process| process.ranks)
        .max();
    let job_size = job_size.unwrap_or(1).max(1) as usize;
    (KEPT_BY_JOB * own_ranks.max(1) / job_size).clamp(MIN_KEPT, KEPT_BY_JOB)
}

/// The accumulator of [`LongestIntervals`].
pub struct IntervalCollector<'a> {
    classes: NameClasses<'a>,
    /// For each thread, the rank from which its open call has received.
    senders: Vec<Option<u32>>,
    /// The latest work of each stream, which the next kernel or copy may extend.
    growing: FxHashMap<GpuStreamId, StreamWork>,
    intervals: LongestIntervals,
}

impl IntervalCollector<'_> {
    /// Adds a call as a wait, if it is long and its name says that it waits.
    fn add_call(&mut self, call: &EndedRegion, sender: Option<u32>) {
        if call.is_long()
            && let Some(class) = self.classes.get(call.region.name)
        {
            self.intervals.add(Interval::Wait(Wait {
                start: call.region.start,
                end: call.region.end,
                thread: call.thread,
                class,
                sender,
            }));
        }
    }

    fn add_work(&mut self, work: StreamWork) {
        if let Some(last) = self.growing.get_mut(&work.stream)
            && (last.start..last.end + QUEUE_DELAY).contains(&work.start)
        {
            last.end = last.end.max(work.end);
        } else if let Some(ended) = self.growing.insert(work.stream, work) {
            self.intervals.add(Interval::Work(ended));
        }
    }
}

impl<'a> Accumulator<'a> for IntervalCollector<'a> {
    type Output = LongestIntervals;

    fn new(run: &'a Run) -> Self {
        Self {
            classes: NameClasses::new(run),
            senders: vec![None; run.threads.len()],
            growing: FxHashMap::default(),
            intervals: LongestIntervals::new(quota(run)),
        }
    }

    fn span(&mut self, span: &StateSpan, wait: WaitSite) {
        if span.state == ThreadState::Blocked {
            self.intervals.add(Interval::Wait(Wait {
                start: span.start,
                end: span.end,
                thread: span.thread,
                class: wait.class.unwrap_or(WaitClass::Outside),
                sender: None,
            }));
        }
    }

    fn note(&mut self, thread: ThreadId, _: NameId, note: Note) {
        if let Note::Receive(message) = note {
            self.senders[thread.index()] = Some(message.peer);
        }
    }

    fn region(&mut self, ended: &EndedRegion) {
        let sender = self.senders[ended.thread.index()].take();
        self.add_call(ended, sender);
    }

    fn gpu(&mut self, gpu: &ProcessGpuEvent) {
        let event = gpu.event;
        if let Some((device, number)) = event.stream() {
            self.add_work(StreamWork {
                start: event.start,
                end: event.end,
                stream: GpuStreamId {
                    process: gpu.process,
                    device,
                    number,
                },
                launcher: event.origin.thread,
            });
        } else if let Some(call) = gpu.as_region() {
            self.add_call(&call, None);
        }
    }

    fn finish(mut self) -> LongestIntervals {
        self.intervals
            .all
            .extend(self.growing.into_values().map(Interval::Work));
        self.intervals
    }

    fn merge(into: &mut LongestIntervals, other: LongestIntervals, ids: &IdMap) {
        for interval in other.all {
            into.add(interval.translated(ids));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn work(start: u64, end: u64) -> StreamWork {
        let stream = GpuStreamId {
            process: ProcessId(0),
            device: DeviceId(0),
            number: 7,
        };
        StreamWork {
            start: Nanos(start),
            end: Nanos(end),
            stream,
            launcher: None,
        }
    }

    fn longest_first(intervals: &LongestIntervals) -> Vec<u64> {
        let mut durations: Vec<_> = intervals
            .all
            .iter()
            .map(|interval| interval.duration().0)
            .collect();
        durations.sort_by_key(|duration| Reverse(*duration));
        durations
    }

    proptest! {
        #[test]
        fn the_longest_stay_and_the_list_is_bounded(mut durations in prop::collection::vec(1..50u64, 4..60)) {
            let mut intervals = LongestIntervals::new(4);
            for duration in &durations {
                intervals.add(Interval::Work(work(0, *duration)));
            }
            durations.sort_by_key(|duration| Reverse(*duration));
            prop_assert!(intervals.all.len() <= 8);
            prop_assert_eq!(&longest_first(&intervals)[..4], &durations[..4]);
        }
    }

    #[test]
    fn work_that_was_queued_back_to_back_is_one_interval() {
        let run = Run::default();
        let mut collector = IntervalCollector::new(&run);
        collector.add_work(work(0, 1_000));
        collector.add_work(work(10_999, 20_000));
        collector.add_work(work(30_000, 31_000));
        assert_eq!(longest_first(&collector.finish()), [20_000, 1_000]);
    }
}
