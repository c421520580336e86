//! Call trees and statistics, in memory that follows distinct names and call paths.

mod call_tree;
mod causal;
mod coverage;
mod digest;
mod gpu_trees;
mod hardware;
mod profile;
mod ranks;
mod runtimes;
mod stack_tree;
mod summary;
mod thread_paths;

pub use call_tree::{CallTree, MAX_PATHS, Node, NodeId};
pub use causal::{Causal, Curve, Gain, Ranking};
pub use coverage::{Covered, finest_points};
pub use digest::store_digest;
pub use gpu_trees::range_path;
pub use hardware::{Counted, Hardware, Hits};
pub use profile::{CounterTotals, Profile, Share, ThreadTotals, WaitTotals};
pub use ranks::{Ranks, Spread, Straggler};
pub use runtimes::{LockWait, OpenCall, Runtimes};
pub use stack_tree::{Recursion, StackTree};
pub use summary::{Summary, Totals};
pub use thread_paths::{PathNode, Stats, ThreadPaths};
