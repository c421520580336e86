//! The list of the kinds of finding, which are the things that Kymo can tell are worth fixing.

use super::activities::InputPipeline;
use super::contention::Contention;
use super::exposed_communication::ExposedCommunication;
use super::gpu_idle::GpuIdle;
use super::gpu_throttled::GpuThrottled;
use super::host_sync::HostSync;
use super::late_ranks::LateRanks;
use super::oversubscription::Oversubscription;
use super::pageable_copy::PageableCopy;
use super::slow_start::SlowStart;
use super::slow_steps::SlowSteps;
use super::small_kernels::SmallKernels;
use super::small_messages::SmallMessages;
use super::thread_imbalance::{SerialSection, ThreadImbalance};
use crate::aggregate::accumulators::gpu_idle::IdleCause;

/// What was found, with its evidence.
#[derive(Debug)]
pub enum FindingKind {
    /// One function or kernel has much of the critical path.
    HotFunction,
    /// Threads wait for locks.
    LockContention(Contention),
    /// Threads wait for Python's global interpreter lock.
    GilContention(Contention),
    /// Threads wait for the one among them that has the most work.
    ThreadImbalance(ThreadImbalance),
    /// One thread or rank works alone, in code that the others never run.
    SerialSection(SerialSection),
    /// Threads that could run wait for a CPU.
    Oversubscription(Oversubscription),
    /// The ranks of a job wait for one of them.
    RankStraggler(LateRanks),
    /// The ranks of a job wait for whichever has the most work at the time.
    RankImbalance(LateRanks),
    /// Ranks wait for messages that are sent late.
    LateSender(LateRanks),
    /// Ranks spend their time on the latency of many small messages.
    SmallMessages(SmallMessages),
    /// The program takes long to reach its steady steps.
    SlowStart(SlowStart),
    /// A few steps take far longer than the rest.
    SlowSteps(SlowSteps),
    /// A training loop waits for its batches.
    InputPipeline(InputPipeline),
    /// Python's garbage collector stops the program.
    GcPause,
    /// Models or kernels are compiled while the program runs.
    Compilation,
    /// The host waits for its GPU so often that the GPU runs dry.
    HostSync(HostSync),
    /// A GPU runs no kernel.
    GpuIdle(GpuIdle),
    /// Many kernels take no longer than their launches.
    SmallKernels(SmallKernels),
    /// Copies to or from a GPU use host memory that is not pinned.
    PageableCopy(PageableCopy),
    /// A GPU communicates with no computation beside it.
    ExposedCommunication(ExposedCommunication),
    /// A GPU's clock is held down.
    GpuThrottled(GpuThrottled),
}

impl FindingKind {
    /// How much a finding's cost counts when findings are sorted. A cause comes before the pattern
    /// of waiting that it makes, and that before a symptom which any fault has.
    pub(super) fn specificity(&self) -> f64 {
        const CAUSE: f64 = 1.0;
        const PATTERN: f64 = 0.75;
        const SYMPTOM: f64 = 0.5;
        /// The cost of a hot function is all its time, of which tuning saves only a part.
        const TUNING: f64 = 0.1;
        match self {
            Self::HotFunction => TUNING,
            // Its cause has a finding of its own, whose cost is only what a repair gains.
            Self::GpuIdle(idle) if idle.main_cause() == IdleCause::Synchronisation => SYMPTOM / 2.0,
            Self::GpuIdle(_) | Self::ExposedCommunication(_) => SYMPTOM,
            Self::ThreadImbalance(_)
            | Self::SerialSection(_)
            | Self::RankStraggler(_)
            | Self::RankImbalance(_)
            | Self::SlowStart(_)
            | Self::SlowSteps(_) => PATTERN,
            _ => CAUSE,
        }
    }
}
