//! Which stacks and frames a trace has already defined.

use kymo_store::*;
use rustc_hash::{FxHashMap, FxHashSet};

/// What the trace has been told of stacks.
#[derive(Default)]
pub struct Interned {
    pub stacks: FxHashMap<Stack, u64>,
    pub last_stack: u64,
    pub locations: FxHashSet<LocationId>,
    /// By the table that holds them.
    pub names: FxHashSet<(u32, NameId)>,
}
