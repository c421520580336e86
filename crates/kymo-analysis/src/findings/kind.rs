//! The list of the kinds of finding, which are the things that Kymo can tell are worth fixing.

use super::exposed_communication::ExposedCommunication;
use super::gpu_idle::GpuIdle;
use super::gpu_throttled::GpuThrottled;
use super::hot_function::HotFunction;
use super::lock_contention::LockContention;
use super::oversubscription::Oversubscription;
use super::pageable_copy::PageableCopy;
use super::rank_straggler::RankStraggler;
use super::small_kernels::SmallKernels;
use super::thread_imbalance::ThreadImbalance;

/// What was found, with its evidence.
#[derive(Debug)]
pub enum FindingKind {
    /// One function or kernel has much of the critical path.
    HotFunction(HotFunction),
    /// Threads wait for locks.
    LockContention(LockContention),
    /// Threads wait for the one among them that has the most work.
    ThreadImbalance(ThreadImbalance),
    /// Threads that could run wait for a CPU.
    Oversubscription(Oversubscription),
    /// The ranks of a job wait for one of them.
    RankStraggler(RankStraggler),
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
    /// How much sooner the program would end with this fixed.
    pub fn cost_ns(&self) -> u64 {
        match self {
            Self::HotFunction(found) => found.cost_ns,
            Self::LockContention(found) => found.cost_ns,
            Self::ThreadImbalance(found) => found.cost_ns,
            Self::Oversubscription(found) => found.cost_ns,
            Self::RankStraggler(found) => found.cost_ns,
            Self::GpuIdle(found) => found.cost_ns,
            Self::SmallKernels(found) => found.cost_ns,
            Self::PageableCopy(found) => found.cost_ns,
            Self::ExposedCommunication(found) => found.cost_ns,
            Self::GpuThrottled(found) => found.cost_ns,
        }
    }
}
