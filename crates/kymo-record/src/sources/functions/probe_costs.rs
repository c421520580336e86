//! Stores what the agents have measured of the cost of their probes.

use kymo_abi::handshake::CallCost;
use kymo_store::{Category, PartWriter, ProbeCost};
use rustc_hash::FxHashMap;

use kymo_linux::clock::Clock;

/// Each process measures, and readers take the median. More than this many would not improve it.
const MAX_STORED: usize = 32;

#[derive(Default)]
pub struct ProbeCosts {
    stored: FxHashMap<Category, usize>,
}

impl ProbeCosts {
    /// `category` is that of the regions which these probes record.
    pub fn store(
        &mut self,
        category: Category,
        cost: CallCost,
        clock: &mut Clock,
        part: &mut PartWriter,
    ) {
        let stored = self.stored.entry(category).or_default();
        // The program can overwrite what its agent sends, and no probe takes seconds.
        if *stored < MAX_STORED && (1..u32::MAX.into()).contains(&cost.whole) {
            *stored += 1;
            let inside = cost.inside.min(cost.whole);
            // Thousandths of ticks become picoseconds.
            let [inside_ps, around_ps] =
                [inside, cost.whole - inside].map(|time| clock.duration(time));
            part.probe_cost(ProbeCost {
                category,
                inside_ps,
                around_ps,
            });
        }
    }
}
