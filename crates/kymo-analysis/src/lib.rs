//! Call trees, statistics and findings, in memory that follows distinct names and call paths.

mod aggregate;
mod cpu;
pub mod details;
mod diff;
mod findings;
mod gpu;
mod ranks;
pub mod timeline;
mod waits;

pub use aggregate::cache::cache_summary;
pub use aggregate::call_tree::{CallTree, MAX_PATHS, Node, NodeId};
pub use aggregate::stack_tree::{Recursion, StackTree};
pub use aggregate::statistics::Statistics;
pub use aggregate::summary::{Summary, Totals};
pub use cpu::causal::{CausalResults, Curve, Gain, Ranking};
pub use cpu::compensation::{Compensated, Times};
pub use cpu::coverage::{Coverage, ModuleCoverage, coverage_by_module, finest_points};
pub use cpu::instances::{Instances, MAX_INSTANCES};
pub use cpu::profile::{CounterTotals, Profile, Share, Site, ThreadTotals, WaitTotals};
pub use cpu::repeats::{Instance, Repeated};
pub use cpu::thread_paths::{PathNode, PathStatistics, ThreadPaths};
pub use diff::changes::{Change, Named, Subject, changes};
pub use findings::ranking::{Fault, Finding, findings};
pub use gpu::hardware::{Counted, Hardware, Hits};
pub use gpu::launch_trees::range_path;
pub use gpu::roofline::{RooflinePoint, roofline};
pub use gpu::throttling::{REASONS, Throttling};
pub use gpu::usage::{GpuUse, Idle};
pub use ranks::communicators::{MatchedCommunicator, Matches, Member, Traffic};
pub use ranks::comparison::{Ranks, Spread, Straggler};
pub use ranks::messages::{LockWait, OpenCall, Runtimes};
pub use waits::critical_path::{CriticalPath, Leg};
pub use waits::intervals::Actor;
pub use waits::thread_groups::Loss;
