//! Notes which time a summary covers: the range that was asked for, and the first and the last
//! event in it. The events stand in for processes whose own start or end is not known.

use kymo_store::{Nanos, Run, Sample, StateSpan, TimeRange};
use serde::{Deserialize, Serialize};

use crate::aggregate::accumulator::{Accumulator, EndedRegion, ProcessGpuEvent};
use crate::id_map::IdMap;
use crate::stacks::site_reader::KnownSite;

/// The bounds of what was read. It is its own accumulator.
#[derive(Serialize, Deserialize)]
pub struct TimeSpan {
    /// The start of the range that was asked for.
    pub read_from: Nanos,
    /// The end of the range that was asked for.
    pub read_to: Nanos,
    /// The earliest start of an event, apart from short regions. [`Nanos::MAX`] without any.
    pub first_event: Nanos,
    /// The latest end of such an event. Zero without any.
    pub last_event: Nanos,
}

impl TimeSpan {
    /// Notes that only the events in `range` were read.
    pub fn limit_to(&mut self, range: TimeRange) {
        self.read_from = range.from;
        self.read_to = range.to;
    }

    fn widen(&mut self, start: Nanos, end: Nanos) {
        self.first_event = self.first_event.min(start);
        self.last_event = self.last_event.max(end);
    }
}

impl Accumulator<'_> for TimeSpan {
    type Output = Self;

    fn new(_: &Run) -> Self {
        Self {
            read_from: Nanos::ZERO,
            read_to: Nanos::MAX,
            first_event: Nanos::MAX,
            last_event: Nanos::ZERO,
        }
    }

    fn sample(&mut self, sample: &Sample, _: KnownSite) {
        self.widen(sample.time, sample.time);
    }

    fn span(&mut self, span: &StateSpan, _: Option<KnownSite>) {
        self.widen(span.start, span.end);
    }

    fn region(&mut self, ended: &EndedRegion) {
        if ended.is_long() {
            self.widen(ended.region.start, ended.region.end);
        }
    }

    fn gpu(&mut self, gpu: &ProcessGpuEvent) {
        self.widen(gpu.event.start, gpu.event.end);
    }

    fn finish(self) -> Self {
        self
    }

    fn merge(into: &mut Self, other: Self, ids: &IdMap) {
        let has_events = other.first_event <= other.last_event;
        if has_events {
            into.widen(ids.time(other.first_event), ids.time(other.last_event));
        }
    }
}
