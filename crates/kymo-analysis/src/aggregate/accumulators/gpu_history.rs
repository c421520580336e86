//! Keeps the sums of a process's use of its GPUs at points in time, so that they can be given for
//! the steady steps alone.

use kymo_store::{Nanos, TimeRange};
use serde::{Deserialize, Serialize};

use super::gpu_idle::ProcessGpuUsage;
use crate::id_map::IdMap;

/// The most points that a history keeps. When it has more, every second one is dropped.
const MAX_POINTS: usize = 1024;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Point {
    time: Nanos,
    /// The sums of all the time before.
    sums: ProcessGpuUsage,
}

/// How one process has used its GPUs, from its first work on them to its last.
#[derive(Default, Serialize, Deserialize)]
pub struct GpuHistory {
    points: Vec<Point>,
    /// The least time between two points.
    spacing: Nanos,
    last: Point,
}

impl GpuHistory {
    /// Notes the `sums` at a `time` when work on a GPU starts or ends.
    pub fn add(&mut self, time: Nanos, sums: &ProcessGpuUsage) {
        self.last = Point { time, sums: *sums };
        let is_due = |point: &Point| time - point.time >= self.spacing;
        if self.points.last().is_none_or(is_due) {
            self.points.push(self.last);
        }
        if self.points.len() > MAX_POINTS {
            self.points = self.points.iter().copied().step_by(2).collect();
            self.spacing = self.time().length() / self.points.len() as u64;
        }
    }

    /// The time from the first work on a GPU to the last.
    pub fn time(&self) -> TimeRange {
        TimeRange {
            from: self.points.first().unwrap_or(&self.last).time,
            to: self.last.time,
        }
    }

    /// The sums of all that time.
    pub fn total(&self) -> ProcessGpuUsage {
        self.last.sums
    }

    /// The sums between the first and the last point that lie in `range`.
    pub fn during(&self, range: TimeRange) -> ProcessGpuUsage {
        let points = self.points.iter().chain([&self.last]);
        let mut inside = points.filter(|point| (range.from..=range.to).contains(&point.time));
        match (inside.next(), inside.next_back()) {
            (Some(_), Some(last)) if range.from <= self.time().from => last.sums,
            (Some(first), Some(last)) => last.sums.since(&first.sums),
            _ => ProcessGpuUsage::default(),
        }
    }

    pub fn translated(mut self, ids: &IdMap) -> Self {
        for point in self.points.iter_mut().chain([&mut self.last]) {
            point.time = ids.time(point.time);
        }
        self
    }
}
