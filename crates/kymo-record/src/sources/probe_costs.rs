//! Stores what profiled processes have measured of their *probes*, which are the code that records a traced
//! call. Reports take that cost out of the times that they show.

use kymo_abi::handshake::CallCost;
use kymo_store::{Category, ProbeCost};

use crate::recording::Recording;

/// Each process measures, and readers take the median. More than this many would not improve it.
const MAX_STORED: usize = 32;

/// Stores the first few measurements of one kind of probe.
pub struct ProbeCosts {
    /// The category of the regions that these probes record.
    category: Category,
    stored: usize,
}

impl ProbeCosts {
    /// A store for the probes that record regions of `category`.
    pub fn new(category: Category) -> Self {
        Self {
            category,
            stored: 0,
        }
    }

    /// Stores one process's measurement, unless there are enough or it makes no sense.
    pub fn store(&mut self, cost: CallCost, recording: &mut Recording) {
        // A fault in the profiled program can corrupt the measurement, and no probe takes seconds.
        let is_plausible = (1..u32::MAX.into()).contains(&cost.whole);
        if self.stored >= MAX_STORED || !is_plausible {
            return;
        }
        self.stored += 1;
        // The costs are in thousandths of the CPU clock's ticks, so the conversion to nanoseconds gives picoseconds.
        let inside = cost.inside.min(cost.whole);
        recording.part.probe_cost(ProbeCost {
            category: self.category,
            inside_ps: recording.clock.duration(inside),
            around_ps: recording.clock.duration(cost.whole - inside),
        });
    }
}
