//! Every accumulator, and the [`Summary`] that holds their results.
//!
//! An accumulator reads the events of a run (a stored recording) and keeps one kind of sum. To add
//! one, implement [`Accumulator`](super::accumulator::Accumulator) in a file here, and give it a line in the list below. That line
//! makes it a field of the summary, feeds it, caches it and merges it. Then raise `cache::LAYOUT`.

pub mod calls;
pub mod collectives;
pub mod counters;
pub mod durations;
pub mod gpu_history;
pub mod gpu_idle;
pub mod gpu_usage;
pub mod kernel_counters;
pub mod launch_trees;
pub mod lock_waits;
pub mod messages;
pub mod open_calls;
pub mod pc_samples;
pub mod profile;
pub mod rank_times;
pub mod slices;
pub mod stack_timeline;
pub mod step_marks;
pub mod streaks;
pub mod throttling;
pub mod time_span;
pub mod wait_intervals;

use super::accumulator::accumulator_list;
use super::kept_intervals::KeptIntervals;
use crate::step_search::marks::StepMarks;

accumulator_list! {
    /// The sums of a run, from which every report is made. Its size follows the number of distinct
    /// names and call paths, and not the length of the run.
    pub struct Summary;
    /// One accumulator of each kind, which together make a [`Summary`].
    pub struct AllAccumulators<'a>;

    /// The call tree of traced regions, and the totals of each region, kernel and kind of copy.
    pub calls: calls::CallCounter => calls::Calls,
    /// Where threads were sampled and where they were blocked.
    pub profile: profile::Profiler<'a> => profile::Profile,
    /// The readings of each counter.
    pub counters: counters::Counters => counters::Counters,
    /// The time that was waited for each lock, as told by traced calls.
    pub lock_waits: lock_waits::LockWaitCounter<'a> => lock_waits::LockWaits,
    /// The call that each thread was in when its process or the recording ended.
    pub open_calls: open_calls::OpenCallFinder<'a> => open_calls::OpenCalls,
    /// The GPUs' time under the ranges and the stacks that launched their work.
    pub launches: launch_trees::LaunchTreeBuilder<'a> => launch_trees::LaunchTrees,
    /// The hardware counters of each kernel.
    pub kernel_counters: kernel_counters::KernelCounterReader => kernel_counters::KernelCounters,
    /// Which instructions the GPUs were running.
    pub pc_samples: pc_samples::PcSamples => pc_samples::PcSamples,
    /// How busy each process kept its GPUs, and why they were idle.
    pub gpu_usage: gpu_usage::GpuSweeper<'a> => gpu_usage::GpuUsage,
    /// How long each GPU's clock was held down.
    pub(crate) throttling: throttling::ThrottleWatcher<'a> => throttling::ThrottlingByDevice,
    /// Where each thread was at each time.
    pub(crate) stacks: stack_timeline::StayCollector => stack_timeline::StackTimeline,
    /// The waits of threads, their calls that communicate, and the work on GPU streams.
    pub(crate) intervals: wait_intervals::IntervalCollector<'a> => KeptIntervals,
    /// The series of steps that ranges, kernels and messages show.
    pub(crate) step_marks: step_marks::StepFinder<'a> => Vec<StepMarks>,
    /// The messages of MPI and OpenSHMEM between each pair of ranks.
    pub(crate) messages: messages::MessageCounter<'a> => messages::Messages,
    /// The time that each rank's processes spent under each name.
    pub(crate) rank_times: rank_times::RankTimer<'a> => rank_times::TimeByProcess,
    /// What each rank has called on each communicator of NCCL or RCCL.
    pub(crate) collectives: collectives::Collectives => collectives::Collectives,
    /// How the durations of each long region are distributed.
    pub(crate) durations: durations::DurationCounter<'a> => durations::DurationsByName,
    /// How each function's samples are spread over the run.
    pub(crate) slices: slices::Slicer<'a> => slices::SlicesByFunction,
    /// How long threads stayed in each sampled function.
    pub(crate) streaks: streaks::StreakCounter<'a> => streaks::StreaksByFunction,
    /// The time that the summary covers.
    pub(crate) time_span: time_span::TimeSpan => time_span::TimeSpan,
}
