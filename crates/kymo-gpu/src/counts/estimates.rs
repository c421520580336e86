//! Estimates each kernel's counters from what its whole device has counted over time.
//!
//! The device's counts come in short *spans*. A total, such as bytes, is shared among the work in a
//! span by how long each ran in it:
//!
//! ```text
//! kernel's total = Σ over spans: value × overlap(kernel, span) / Σ over all work: overlap(work, span)
//! ```
//!
//! A level, such as a percentage, is averaged over the kernel's time:
//!
//! ```text
//! kernel's level = Σ over spans: value × overlap(kernel, span) / duration(kernel)
//! ```
//!
//! So a kernel must wait both for its spans and for the other work that shares them.

use std::collections::VecDeque;
use std::collections::vec_deque::IterMut;

use kymo_store::{DeviceId, GpuEvent, Nanos, Work};
use rustc_hash::FxHashMap;

use super::inputs::LevelSet;
use crate::time_span::TimeSpan;

/// How many spans of a device are kept: six seconds at the usual rate. Longer work has no estimate.
const MAX_SPANS: usize = 1 << 16;
/// The most flushes for which work waits.
const MAX_AGE: u32 = 20;
/// How many flushes work waits once it has found its spans. Other work that shares them has mostly
/// come that soon after any later work has.
const SETTLING_AGE: u32 = 2;
/// How much of its time work must lie in known spans to get an estimate. Spans need not meet exactly,
/// but a larger hole means that some were lost.
const MIN_COVERED_SHARE: f64 = 0.95;

/// What a device has counted in one span of time.
struct CountedSpan {
    time: TimeSpan,
    /// The time of all the work in the span. Work on two streams at once counts twice.
    busy: Nanos,
    /// The sum of each chosen counter.
    values: Box<[f64]>,
}

struct WaitingWork {
    event: GpuEvent,
    /// How many flushes it has waited for.
    age: u32,
    /// The age at which it was added to the busy time of its spans.
    placed_at: Option<u32>,
}

/// Work that has left the [`Estimator`].
pub struct EstimatedWork {
    pub event: GpuEvent,
    /// The estimate of each chosen counter. Empty if the work is no kernel, or lacks its spans.
    pub values: Vec<f64>,
}

/// Shares out the counts of one process's devices.
#[derive(Default)]
pub struct Estimator {
    /// Each device's recent spans, in the order of time.
    spans: FxHashMap<DeviceId, VecDeque<CountedSpan>>,
    waiting: VecDeque<WaitingWork>,
    /// The latest start of any work.
    latest_start: Nanos,
}

impl Estimator {
    /// Takes the sum of each chosen counter over the next span of `device`.
    pub fn add_span(&mut self, device: DeviceId, time: TimeSpan, values: Box<[f64]>) {
        let spans = self.spans.entry(device).or_default();
        if spans.len() == MAX_SPANS {
            spans.pop_front();
        }
        spans.push_back(CountedSpan {
            time,
            busy: Nanos::ZERO,
            values,
        });
    }

    /// Takes a kernel or a copy. Copies get no estimate, but take their share of a span.
    pub fn add_work(&mut self, event: GpuEvent) {
        self.latest_start = self.latest_start.max(event.start);
        self.waiting.push_back(WaitingWork {
            event,
            age: 0,
            placed_at: None,
        });
    }

    /// Counts one flush, and returns the work that has waited enough, in the order in which it came.
    /// If this flush `is_last`, that is all work.
    pub fn take_settled(&mut self, levels: LevelSet, is_last: bool) -> Vec<EstimatedWork> {
        for work in &mut self.waiting {
            work.age += 1;
            if work.placed_at.is_none()
                && let Some(spans) = spans_covering(&mut self.spans, &work.event)
            {
                for span in spans {
                    span.busy += span.time.overlap(TimeSpan::of(&work.event));
                }
                work.placed_at = Some(work.age);
            }
        }
        let mut settled = Vec::new();
        while let Some(work) = self.waiting.front()
            && (is_last || self.is_settled(work))
        {
            let event = work.event;
            self.waiting.pop_front();
            let values = self.estimate(&event, levels);
            settled.push(EstimatedWork { event, values });
        }
        settled
    }

    fn is_settled(&self, work: &WaitingWork) -> bool {
        let has_later_work_come = work.event.end <= self.latest_start;
        let has_rested = work
            .placed_at
            .is_some_and(|age| work.age >= age + SETTLING_AGE);
        work.age >= MAX_AGE || (has_later_work_come && has_rested)
    }

    /// Applies the formulas at the top of this file.
    fn estimate(&mut self, work: &GpuEvent, levels: LevelSet) -> Vec<f64> {
        let mut sums = Vec::new();
        let (Work::Dispatch(_), Some(spans)) = (work.work, spans_covering(&mut self.spans, work))
        else {
            return sums;
        };
        for span in spans {
            sums.resize(span.values.len(), 0.0);
            let overlap = span.time.overlap(TimeSpan::of(work)).as_f64();
            for (index, (sum, value)) in sums.iter_mut().zip(&span.values).enumerate() {
                let whole = if levels.contains(index) {
                    work.duration()
                } else {
                    span.busy
                };
                *sum += value * overlap / whole.as_f64().max(1.0);
            }
        }
        sums
    }
}

/// The spans that `work` lies in, unless the last of them has yet to come or too much is missing.
fn spans_covering<'a>(
    by_device: &'a mut FxHashMap<DeviceId, VecDeque<CountedSpan>>,
    work: &GpuEvent,
) -> Option<IterMut<'a, CountedSpan>> {
    let (device, _) = work.stream()?;
    let spans = by_device.get_mut(&device)?;
    let first = spans.partition_point(|span| span.time.end <= work.start);
    let last = spans.partition_point(|span| span.time.end < work.end);
    if last == spans.len() || first > last {
        return None;
    }
    let overlaps = spans
        .range(first..=last)
        .map(|span| span.time.overlap(TimeSpan::of(work)));
    if overlaps.sum::<Nanos>().as_f64() < MIN_COVERED_SHARE * work.duration().as_f64() {
        return None;
    }
    Some(spans.range_mut(first..=last))
}

#[cfg(test)]
mod tests {
    use kymo_store::{Dispatch, NameId, Origin};

    use super::*;

    fn add_kernel(estimator: &mut Estimator, start: u64, end: u64) {
        estimator.add_work(GpuEvent {
            name: NameId(0),
            start: Nanos(start),
            end: Nanos(end),
            correlation: 0,
            origin: Origin::default(),
            work: Work::Dispatch(Dispatch::default()),
        });
    }

    fn add_span(estimator: &mut Estimator, start: u64, end: u64, value: f64) {
        let time = TimeSpan {
            start: Nanos(start),
            end: Nanos(end),
        };
        estimator.add_span(DeviceId(0), time, [value].into());
    }

    fn estimates(mut estimator: Estimator, levels: LevelSet) -> Vec<Vec<f64>> {
        let settled = estimator.take_settled(levels, true);
        settled.into_iter().map(|work| work.values).collect()
    }

    /// Two kernels over two spans. The first runs for 30 ns of the first span, and the second for
    /// 10 ns of that and 30 ns of the next.
    fn two_kernels() -> Estimator {
        let mut estimator = Estimator::default();
        add_span(&mut estimator, 0, 100, 80.0);
        add_span(&mut estimator, 100, 200, 40.0);
        add_kernel(&mut estimator, 10, 40);
        add_kernel(&mut estimator, 90, 130);
        estimator
    }

    #[test]
    fn a_total_is_shared_out_by_running_time_and_none_goes_to_idle_time() {
        assert_eq!(
            estimates(two_kernels(), LevelSet::default()),
            [[60.0], [20.0 + 40.0]]
        );
    }

    #[test]
    fn a_level_is_averaged_over_the_kernels_own_time() {
        let mut levels = LevelSet::default();
        levels.insert(0);
        assert_eq!(estimates(two_kernels(), levels), [[80.0], [20.0 + 30.0]]);
    }

    #[test]
    fn a_kernel_that_reaches_into_lost_or_missing_spans_has_no_estimate() {
        let mut estimator = Estimator::default();
        add_span(&mut estimator, 0, 100, 1.0);
        add_span(&mut estimator, 110, 200, 1.0);
        add_kernel(&mut estimator, 50, 150);
        add_kernel(&mut estimator, 190, 201);
        assert_eq!(estimates(estimator, LevelSet::default()), [[0.0; 0]; 2]);
    }

    #[test]
    fn a_kernel_waits_for_later_work_but_not_for_ever() {
        let mut estimator = two_kernels();
        let mut released_at = Vec::new();
        for flush in 1..=25 {
            let settled = estimator.take_settled(LevelSet::default(), false);
            released_at.extend(settled.iter().map(|_| flush));
        }
        assert_eq!(released_at, [3, 20]);
    }
}
