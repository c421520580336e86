//! The *gate* of a part, which says in which windows of time its events are stored.

use std::ops::Range;

use crate::Nanos;

/// Older edges are forgotten, as no event arrives that late.
const MAX_EDGES: usize = 1 << 20;

/// The times at which recording stops and starts. The gate is open until its first edge, and
/// changes at each.
#[derive(Default)]
pub struct Gate {
    edges: Vec<u64>,
}

impl Gate {
    /// Whether it is open after its last edge.
    pub fn is_open(&self) -> bool {
        self.edges.len().is_multiple_of(2)
    }

    /// Whether it has ever been closed.
    pub fn has_edges(&self) -> bool {
        !self.edges.is_empty()
    }

    /// Returns the edge, which is no earlier than the last.
    pub(crate) fn switch(&mut self, time: u64) -> u64 {
        if self.edges.len() == MAX_EDGES {
            self.edges.drain(..MAX_EDGES / 2);
        }
        let time = self.edges.last().map_or(time, |last| time.max(*last));
        self.edges.push(time);
        time
    }

    /// Whether it is open at `time`, and the next edge.
    pub fn at(&self, time: u64) -> (bool, u64) {
        let passed = self.edges.partition_point(|edge| *edge <= time);
        (
            passed.is_multiple_of(2),
            self.edges.get(passed).copied().unwrap_or(u64::MAX),
        )
    }

    /// Whether what begins at `time` is recorded.
    pub fn admits(&self, Nanos(time): Nanos) -> bool {
        self.at(time).0
    }

    /// The first stretch of `times` in which it is open.
    pub fn first_open(&self, mut times: Range<u64>) -> Option<Range<u64>> {
        while !times.is_empty() {
            match self.at(times.start) {
                (true, until) => return Some(times.start..until.min(times.end)),
                (false, until) => times.start = until,
            }
        }
        None
    }
}
