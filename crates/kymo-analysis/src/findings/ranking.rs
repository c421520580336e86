//! Looks for every kind of finding (a thing that is worth fixing in a program), keeps those that
//! cost enough time, and sorts them by that cost.

use std::cmp::Reverse;

use kymo_store::{Category, Dispatch, Run};

use super::exposed_communication::ExposedCommunication;
use super::gpu_idle::GpuIdle;
use super::gpu_throttled::GpuThrottled;
use super::hot_function::HotFunction;
use super::kind::FindingKind;
use super::lock_contention::LockContention;
use super::oversubscription::Oversubscription;
use super::pageable_copy::PageableCopy;
use super::path_times::PathTimes;
use super::rank_straggler::RankStraggler;
use super::small_kernels::SmallKernels;
use super::thread_imbalance::ThreadImbalance;
use crate::aggregate::accumulators::Summary;
use crate::waits::critical_path::CriticalPath;
use crate::waits::thread_groups::ThreadLosses;

/// A finding costs at least this long...
const MIN_COST_NS: u64 = 20_000_000;
/// ...and at least this share of the time.
const MIN_SHARE: f64 = 0.1;
/// Some function is always the first, so a hot function needs this greater share.
const MIN_HOT_SHARE: f64 = 0.4;

/// Something that is worth fixing. The costs of several findings may overlap.
#[derive(Debug)]
pub struct Finding {
    /// What it is, with its cost and its evidence.
    pub kind: FindingKind,
    /// Its cost, as a share from 0 to 1 of the time that the program would take without Kymo's probes.
    pub share: f64,
}

/// The findings in `summary`, the costliest first. `path` is the summary's critical path.
pub fn find(run: &Run, summary: &Summary, path: &CriticalPath) -> Vec<Finding> {
    let path_times = PathTimes::of(run, summary, path);
    let elapsed_ns = summary
        .elapsed_ns(run)
        .saturating_sub(path_times.probes_ns)
        .max(1) as f64;
    let losses = ThreadLosses::of(run, summary);

    let mut found = vec![
        FindingKind::LockContention(LockContention::new(&losses.locks, run, summary)),
        FindingKind::ThreadImbalance(ThreadImbalance::new(&losses.imbalance, run, summary)),
        FindingKind::Oversubscription(Oversubscription::new(
            &losses.oversubscription,
            run,
            summary,
        )),
    ];
    found.extend(gpu_findings(run, summary));
    found.retain(|kind| kind.cost_ns() >= threshold_ns(elapsed_ns, MIN_SHARE));

    // A straggler is judged against the time of the ranks that wait for it.
    let straggler = RankStraggler::find(run, summary).filter(|straggler| {
        straggler.cost_ns >= threshold_ns(straggler.waiter_elapsed_ns as f64, MIN_SHARE)
    });
    found.extend(straggler.map(FindingKind::RankStraggler));

    // No function runs while its thread waits for a CPU.
    let running_ns = elapsed_ns - losses.oversubscription.cost_ns as f64;
    let mut hot = HotFunction::find(
        &path_times,
        threshold_ns(running_ns, MIN_HOT_SHARE),
        summary,
    );
    hot.retain(|hot| !found.iter().any(|kind| explains(kind, hot, run, summary)));
    found.extend(hot.into_iter().map(FindingKind::HotFunction));

    found.sort_by_key(|kind| Reverse(kind.cost_ns()));
    let with_share = |kind: FindingKind| Finding {
        share: kind.cost_ns() as f64 / elapsed_ns,
        kind,
    };
    found.into_iter().map(with_share).collect()
}

fn threshold_ns(elapsed_ns: f64, share: f64) -> u64 {
    MIN_COST_NS.max((elapsed_ns * share) as u64)
}

/// Processes and devices run side by side, so each of these is of the one that loses the most.
fn gpu_findings(run: &Run, summary: &Summary) -> Vec<FindingKind> {
    // Reading a kernel's own counters leaves its GPU idle for far longer than the program would.
    let mut counters = summary.kernel_counters.keys();
    if counters.any(|(_, counter)| !counter.ends_with(Dispatch::ESTIMATE)) {
        return Vec::new();
    }
    let found = [
        GpuIdle::find(run, summary).map(FindingKind::GpuIdle),
        SmallKernels::find(run, summary).map(FindingKind::SmallKernels),
        PageableCopy::find(run, summary).map(FindingKind::PageableCopy),
        ExposedCommunication::find(summary).map(FindingKind::ExposedCommunication),
        GpuThrottled::find(summary).map(FindingKind::GpuThrottled),
    ];
    found.into_iter().flatten().collect()
}

/// Whether `other` is the reason why the `hot` function is on the critical path. The other finding
/// then names that code, and a second one would only repeat it.
fn explains(other: &FindingKind, hot: &HotFunction, run: &Run, summary: &Summary) -> bool {
    let function = Some(hot.function);
    let is_kernel = Category::KERNELS.contains(&run.names[hot.function.index()].category);
    match other {
        FindingKind::LockContention(LockContention { group, .. })
        | FindingKind::ThreadImbalance(ThreadImbalance { group, .. })
        | FindingKind::Oversubscription(Oversubscription { group, .. }) => {
            group.threads > 1 && group.function == function
        }
        FindingKind::RankStraggler(straggler) => straggler.function == function,
        // What is left are the findings of GPUs. One that costs half of a kernel's time explains it.
        _ if is_kernel => 2 * other.cost_ns() >= hot.cost_ns,
        FindingKind::GpuIdle(idle) => {
            let host_work = &summary.gpu_usage.host_work;
            idle.host_stack
                .is_some_and(|node| host_work.node(node).name == function)
        }
        _ => false,
    }
}
