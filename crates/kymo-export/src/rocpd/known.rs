//! Which stacks and counters a database already holds.

use kymo_analysis::timeline::CounterLevels;
use kymo_store::*;
use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct Known {
    /// Samples with one stack share its event, as that is large.
    pub events: FxHashMap<Stack, i64>,
    pub thread_tracks: FxHashMap<ThreadId, i64>,
    pub pc_tracks: FxHashMap<ProcessId, i64>,
    /// The track, the counter's row and its category, and the size of its unit.
    pub counters: FxHashMap<(CounterId, Owner), ([i64; 3], f64)>,
    pub levels: CounterLevels,
}
