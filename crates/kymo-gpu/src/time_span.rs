//! The time from one instant of a run to another.

use kymo_store::{GpuEvent, Nanos};

/// A start and an end on the run's clock.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct TimeSpan {
    pub start: Nanos,
    pub end: Nanos,
}

impl TimeSpan {
    /// The time in which `event` ran.
    pub fn of(event: &GpuEvent) -> Self {
        Self {
            start: event.start,
            end: event.end,
        }
    }

    /// How long the span is, or zero if it ends before it starts.
    pub fn duration(self) -> Nanos {
        self.end.saturating_sub(self.start)
    }

    /// How much time lies in both spans.
    pub fn overlap(self, other: Self) -> Nanos {
        self.end
            .min(other.end)
            .saturating_sub(self.start.max(other.start))
    }
}
