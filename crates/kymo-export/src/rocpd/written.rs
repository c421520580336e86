//! Remembers which stacks, tracks and counters a rocpd database already holds, so that each gets
//! one row.

use kymo_analysis::timeline::CounterLevels;
use kymo_store::{CounterId, Owner, ProcessId, Stack, ThreadId};
use rustc_hash::FxHashMap;

/// The ids of the rows that samples and counter readings refer to.
#[derive(Default)]
pub struct Written {
    /// The event of each stack. Samples with one stack share its event, as that is large.
    pub events: FxHashMap<Stack, i64>,
    /// The track for each thread's samples.
    pub thread_tracks: FxHashMap<ThreadId, i64>,
    /// The track for each process's samples of GPU instructions.
    pub pc_tracks: FxHashMap<ProcessId, i64>,
    pub counters: FxHashMap<(CounterId, Owner), CounterRows>,
    pub levels: CounterLevels,
}

/// The rows that one owner's readings of a counter refer to.
#[derive(Clone, Copy)]
pub struct CounterRows {
    pub track: i64,
    /// The row in `info_pmc`, which describes the counter.
    pub description: i64,
    /// The string that names its category.
    pub category: i64,
    /// How many of the run's units make one of the database's.
    pub scale: f64,
}
