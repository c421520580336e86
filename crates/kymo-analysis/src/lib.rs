//! Computes call trees, statistics and findings from a *run*, which is a recording that Kymo has
//! stored. It prints nothing: `kymo-report` words the results.
//!
//! Almost everything starts from a [`Summary`], which [`Summary::of`] makes in one pass over the
//! events. Its memory follows the number of distinct names and call paths, and not the run's length.
//!
//! | Folder | What it answers |
//! |---|---|
//! | `aggregate` | The pass, its accumulators and the cache of their results |
//! | `cpu` | Traced times without the probes' cost, repeated calls, coverage, causal experiments |
//! | `gpu` | Where kernels stand against the limits of their GPU |
//! | `ranks` | How the ranks of a parallel job differ, and how their calls match |
//! | `stacks` | What a stack means: whose code it is, what that does, and what it waits for |
//! | `step_search`, `steps` | Where the program's steps begin and end |
//! | `waits`, `model` | Who waits for whom, the critical path, and what a repair would gain |
//! | `diagnosis`, [`findings`] | What is worth fixing, from all of the above |
//! | `diff` | What has changed between two runs, beyond the noise |
//! | [`timeline`], [`details`] | What the viewer and the exports show of single events |

mod aggregate;
mod cpu;
pub mod details;
mod diagnosis;
mod diff;
pub mod findings;
mod gpu;
mod id_map;
mod model;
mod ranks;
mod stacks;
mod step_search;
mod steps;
#[cfg(test)]
mod synthetic;
#[cfg(test)]
mod tests;
pub mod timeline;
mod waits;

pub use aggregate::accumulators::Summary;
pub use aggregate::accumulators::calls::{Calls, NameTotals};
pub use aggregate::accumulators::counters::{CounterTotals, Counters};
pub use aggregate::accumulators::durations::Instance;
pub use aggregate::accumulators::gpu_idle::{CopyTotals, IdleCause, IdleTimes};
pub use aggregate::accumulators::gpu_usage::{GpuTime, GpuUsage};
pub use aggregate::accumulators::kernel_counters::DispatchValues;
pub use aggregate::accumulators::launch_trees::{LaunchTrees, range_path};
pub use aggregate::accumulators::lock_waits::{ContendedLock, LockTotals};
pub use aggregate::accumulators::messages::{Route, Traffic};
pub use aggregate::accumulators::open_calls::OpenCall;
pub use aggregate::accumulators::pc_samples::{PcHits, PcSamples};
pub use aggregate::accumulators::profile::{
    FunctionSamples, LineSamples, Profile, SampleSum, ThreadTotals,
};
pub use aggregate::cache::cache_summary;
pub use aggregate::call_tree::{CallTree, MAX_PATHS, Node, NodeId, OTHER};
pub use aggregate::interval::GpuStreamId;
pub use aggregate::stack_tree::{Recursion, StackTree};
pub use aggregate::statistics::Statistics;
pub use cpu::causal::{CausalResults, Curve, Ranking};
pub use cpu::causal_estimate::Gain;
pub use cpu::compensation::{Compensated, Times};
pub use cpu::coverage::{Coverage, ModuleCoverage, coverage_by_module, finest_points};
pub use cpu::instances::{Instances, MAX_INSTANCES};
pub use cpu::repeats::{RepeatedRegion, repeated_regions};
pub use cpu::thread_paths::{PathNode, PathStatistics, ThreadPaths};
pub use diagnosis::breakdown::StepPart;
pub use diagnosis::critical_path::{CriticalPath, Leg};
pub use diagnosis::sleeps::Sleep;
pub use diagnosis::{Diagnosis, Lack};
pub use diff::basis::Compared;
pub use diff::changes::{Change, RunName, changes};
pub use diff::measure::Subject;
pub use gpu::roofline::{Bound, RooflinePoint, roofline};
pub use model::blame::Culprit;
pub use ranks::analysis::{Efficiency, LateCall, RankAnalysis, RankSplit};
pub use ranks::collective_times::CollectiveTimes;
pub use ranks::communicators::{
    MatchedCommunicator, Matches, Member, communicators, message_matrix,
};
pub use ranks::comparison::{RankComparison, RankSpread, RankTimes};
pub use stacks::sites::SourceLine;
pub use step_search::marks::StepSource;
pub use steps::{Step, Steps};
pub use waits::graph::{Actor, CollectiveName};
