//! Shares out what a whole device has counted over time among the work that ran meanwhile.

use std::collections::VecDeque;

use kymo_store::{DeviceId, GpuEvent, Work};
use rustc_hash::FxHashMap;

/// Six seconds at the usual rate. Work that is longer has no estimate.
const MAX_SPANS: usize = 1 << 16;
/// For so many flushes, work waits for its spans, and for other work that may share them. That
/// has mostly come soon after any later work has.
const MAX_AGE: u32 = 20;
const SETTLING: u32 = 2;
/// Spans need not meet exactly. Work that lies further in lost ones has no estimate.
const COVERED_SHARE: f64 = 0.95;

struct Span {
    start: u64,
    end: u64,
    /// The time of all the work in it. Work on two streams at once counts twice.
    busy: u64,
    values: Box<[f64]>,
}

impl Span {
    fn overlap(&self, work: &GpuEvent) -> u64 {
        self.end
            .min(work.end.0)
            .saturating_sub(self.start.max(work.start.0))
    }
}

struct Waiting {
    event: GpuEvent,
    age: u32,
    /// The age at which it was added to its spans.
    placed: Option<u32>,
}

#[derive(Default)]
pub struct Estimator {
    spans: FxHashMap<DeviceId, VecDeque<Span>>,
    waiting: VecDeque<Waiting>,
    /// The latest start of any work.
    latest: u64,
}

impl Estimator {
    pub fn add_span(&mut self, device: DeviceId, [start, end]: [u64; 2], values: Box<[f64]>) {
        let spans = self.spans.entry(device).or_default();
        if spans.len() == MAX_SPANS {
            spans.pop_front();
        }
        spans.push_back(Span {
            start,
            end,
            busy: 0,
            values,
        });
    }

    pub fn add_work(&mut self, event: GpuEvent) {
        self.latest = self.latest.max(event.start.0);
        self.waiting.push_back(Waiting {
            event,
            age: 0,
            placed: None,
        });
    }

    /// The work that is done with, in the order in which it came. That without an estimate has no values.
    /// `levels` has a bit for each counter that is averaged, and not shared out.
    pub fn harvest(&mut self, levels: u64, is_last: bool) -> Vec<(GpuEvent, Vec<f64>)> {
        for it in &mut self.waiting {
            it.age += 1;
            if let Some(spans) = it
                .placed
                .is_none()
                .then(|| covering(&mut self.spans, &it.event))
                .flatten()
            {
                spans.for_each(|span| span.busy += span.overlap(&it.event));
                it.placed = Some(it.age);
            }
        }
        let is_settled = |it: &Waiting| {
            it.event.end.0 <= self.latest && it.placed.is_some_and(|age| it.age >= age + SETTLING)
        };
        let is_due = |it: &&Waiting| is_last || it.age >= MAX_AGE || is_settled(it);
        let due = self.waiting.iter().take_while(is_due).count();
        let estimate = |Waiting { event, .. }| {
            let mut sums = Vec::new();
            let is_kernel = matches!(event.work, Work::Dispatch(_));
            for span in covering(&mut self.spans, &event)
                .filter(|_| is_kernel)
                .into_iter()
                .flatten()
            {
                sums.resize(span.values.len(), 0.0);
                for (index, (sum, value)) in sums.iter_mut().zip(&span.values).enumerate() {
                    let whole = if levels >> index & 1 == 1 {
                        event.duration().0
                    } else {
                        span.busy
                    };
                    *sum += value * span.overlap(&event) as f64 / whole.max(1) as f64;
                }
            }
            (event, sums)
        };
        self.waiting.drain(..due).map(estimate).collect()
    }
}

/// The spans that the work lies in, if they hold it.
fn covering<'a>(
    all: &'a mut FxHashMap<DeviceId, VecDeque<Span>>,
    work: &GpuEvent,
) -> Option<impl Iterator<Item = &'a mut Span> + use<'a>> {
    let (spans, end) = (all.get_mut(&work.stream()?.0)?, work.end.0);
    let [first, last] =
        [work.start.0 + 1, end].map(|time| spans.partition_point(|it| it.end < time));
    spans.get(last).filter(|_| first <= last)?;
    let covered: u64 = spans.range(first..=last).map(|it| it.overlap(work)).sum();
    (covered as f64 >= COVERED_SHARE * work.duration().0 as f64)
        .then(|| spans.range_mut(first..=last))
}
