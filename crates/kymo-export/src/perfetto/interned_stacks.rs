//! Remembers which stacks and frames a Perfetto trace has already defined. A trace defines each
//! once, and its samples then refer to it by an id.

use kymo_store::{LocationId, NameId, Stack};
use rustc_hash::{FxHashMap, FxHashSet};

/// The stacks, locations and names that have been defined.
#[derive(Default)]
pub struct InternedStacks {
    /// The id of each stack.
    pub stacks: FxHashMap<Stack, u64>,
    /// The highest id that a stack has been given.
    pub last_stack: u64,
    pub locations: FxHashSet<LocationId>,
    /// The names of functions, files and binaries, each with the field number of the table that
    /// holds it.
    pub names: FxHashSet<(u32, NameId)>,
}
