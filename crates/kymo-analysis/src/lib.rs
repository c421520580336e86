//! Call trees and statistics, in memory that follows distinct names and call paths.

mod call_tree;
mod summary;

pub use call_tree::{CallTree, MAX_PATHS, Node, NodeId};
pub use summary::{Summary, Totals};
