//! Call trees and statistics, in memory that follows distinct names and call paths.

mod call_tree;
mod profile;
mod stack_tree;
mod summary;

pub use call_tree::{CallTree, MAX_PATHS, Node, NodeId};
pub use profile::{CounterTotals, Profile, Share, ThreadTotals, WaitTotals};
pub use stack_tree::{Recursion, StackTree};
pub use summary::{Summary, Totals};
