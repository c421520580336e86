//! What is worth fixing, and by how much the program would then end sooner.

use std::cmp::Reverse;

use kymo_store::{
    Category, DeviceId, Dispatch, NameId, Owner, ProcessId, Run, ThreadId, is_collective_kernel,
};
use rustc_hash::FxHashMap;

use crate::cpu::compensation::AGENT_MARKER;
use crate::gpu::usage::SMALL_NS;
use crate::waits::class::Cause;
use crate::{
    Actor, Compensated, CriticalPath, GpuUse, Idle, Loss, NodeId, Ranks, Site, Straggler, Summary,
    Throttling, waits::thread_groups as teams,
};

/// A finding costs at least this share of the time, and this long.
const LEAST_SHARE: f64 = 0.1;
const LEAST_NS: u64 = 20_000_000;
/// Some function is always the first. It is a finding from this share of the time on.
const HOT_SHARE: f64 = 0.4;
/// In bytes a nanosecond: PCIe 4.0 with 16 lanes, and what a lane gives for each GT/s.
const USUAL_LINK_RATE: f64 = 25.0;
const RATE_BY_TRANSFER: f64 = 0.1;

/// A fault, with its evidence.
#[allow(missing_docs)]
pub enum Fault<'a> {
    /// Also a kernel.
    HotFunction(NameId),
    /// With the caller that waits the longest, and the time that all threads wait.
    LockContention(Loss, Option<Site>, u64),
    ThreadImbalance(Loss),
    Oversubscription(Loss),
    /// With what it mostly runs.
    RankStraggler(Straggler, Option<NameId>),
    /// By [`Idle`], with a node of [`Summary::host_work`].
    GpuIdle(ProcessId, [u64; 4], Option<NodeId>),
    /// With the most frequent.
    SmallKernels(&'a GpuUse, Option<NameId>),
    /// With the bytes a nanosecond that pinned memory would give.
    PageableCopy(&'a GpuUse, f64),
    ExposedCommunication(&'a GpuUse),
    GpuThrottled(DeviceId, &'a Throttling),
}

/// The costs of several may overlap.
#[allow(missing_docs)]
pub struct Finding<'a> {
    pub cost_ns: u64,
    /// Of the time that the program would take without Kymo's probes, from 0 to 1.
    pub share: f64,
    pub fault: Fault<'a>,
}

/// The costliest first.
pub fn findings<'a>(run: &Run, summary: &'a Summary, path: &CriticalPath) -> Vec<Finding<'a>> {
    let OnPath {
        functions,
        probes_ns,
    } = on_path(run, summary, path);
    let elapsed = summary.elapsed(run).saturating_sub(probes_ns).max(1) as f64;
    let [locks, imbalance, crowding] = teams::losses(run, summary);
    let sites = summary.profile.lock_callers.iter();
    let site = sites
        .clone()
        .max_by_key(|(frame, time)| (**time, **frame))
        .map(|it| *it.0);
    let mut all = vec![
        (
            locks.cost_ns,
            Fault::LockContention(locks, site, sites.map(|it| it.1).sum()),
        ),
        (imbalance.cost_ns, Fault::ThreadImbalance(imbalance)),
        (crowding.cost_ns, Fault::Oversubscription(crowding)),
    ];
    // Counting a kernel leaves its GPU idle for far longer than the program would.
    if summary
        .hardware
        .counts
        .keys()
        .all(|it| it.1.ends_with(Dispatch::ESTIMATE))
    {
        all.extend(gpu_faults(run, summary));
    }
    all.retain(|it| it.0 >= LEAST_NS.max((elapsed * LEAST_SHARE) as u64));
    all.extend(Ranks::of(run, summary).straggler(run).map(|it| {
        let threads = (0..run.threads.len() as u32)
            .filter(|id| run.process_of(ThreadId(*id)).rank == Some(it.rank));
        let function = threads
            .filter_map(|id| summary.profile.chief_function(ThreadId(id), run))
            .max_by_key(|it| it.1);
        (
            it.cost_ns,
            Fault::RankStraggler(it, function.map(|it| it.0)),
        )
    }));
    // Where a fault is the reason that some code is on the path, it names that code.
    let is_explained = |name: NameId, time: u64| {
        all.iter().any(|(cost, fault)| match fault {
            Fault::LockContention(it, ..)
            | Fault::ThreadImbalance(it)
            | Fault::Oversubscription(it) => {
                it.threads > 1
                    && summary
                        .profile
                        .chief_function(it.busiest, run)
                        .is_some_and(|it| it.0 == name)
            }
            Fault::RankStraggler(_, function) => *function == Some(name),
            _ if Category::KERNELS.contains(&run.names[name.index()].category) => 2 * cost >= time,
            Fault::GpuIdle(.., node) => {
                node.is_some_and(|it| summary.host_work().nodes[it as usize].name == Some(name))
            }
            _ => false,
        })
    };
    let is_hot = |(name, time): &(NameId, u64)| {
        *time >= LEAST_NS.max(((elapsed - crowding.cost_ns as f64) * HOT_SHARE) as u64)
            && !is_explained(*name, *time)
    };
    let mut hot = Vec::from_iter(functions.into_iter().filter(is_hot));
    hot.sort_unstable();
    all.extend(
        hot.into_iter()
            .map(|(name, time)| (time, Fault::HotFunction(name))),
    );
    all.sort_by_key(|it| Reverse(it.0));
    all.into_iter()
        .map(|(cost_ns, fault)| Finding {
            cost_ns,
            share: cost_ns as f64 / elapsed,
            fault,
        })
        .collect()
}

/// What the critical path is spent on.
struct OnPath {
    /// The time of each function and kernel that the user could make faster.
    functions: FxHashMap<NameId, u64>,
    /// The time that only the recording adds.
    probes_ns: u64,
}

/// Adds `parts` to `all`, scaled down if they are more than `time` together. Returns the scale.
fn share_out(time: u64, parts: &[(NameId, u64)], all: &mut FxHashMap<NameId, u64>) -> f64 {
    let scale = (time as f64 / parts.iter().map(|part| part.1 as f64).sum::<f64>()).min(1.0);
    for (name, part) in parts {
        *all.entry(*name).or_default() += (*part as f64 * scale) as u64;
    }
    scale
}

/// An actor's time on the path is shared out as all its time is.
fn on_path(run: &Run, summary: &Summary, path: &CriticalPath) -> OnPath {
    let (mut all, [mut on_threads, mut on_streams]) = (FxHashMap::default(), [0; 2]);
    for (actor, leg) in &path.legs {
        let (Actor::Thread(id), time) = (actor, leg.total_ns - leg.waiting_ns) else {
            on_streams += leg.total_ns;
            continue;
        };
        on_threads += time;
        let own = summary.profile.threads[id.index()].functions.iter();
        let working = own.filter(|it| run.sampling.is_clock && !summary.profile.is_waiting(it.0));
        share_out(
            time,
            &Vec::from_iter(working.map(|(name, it)| (*name, it.weight))),
            &mut all,
        );
    }
    // Samples show the probes as a function of their own.
    let in_agent = all
        .iter()
        .filter(|(name, _)| run.text(**name) == AGENT_MARKER);
    let mut probes_ns = in_agent.map(|(_, time)| time).sum();

    let own_times = |categories: &[Category]| {
        let ids = summary.ranked_ids(run, categories).into_iter();
        Vec::from_iter(ids.map(|id| (id, summary.totals[id.index()].self_ns)))
    };
    if summary.profile.on_cpu.root().calls == 0 {
        let measured = own_times(&[Category::Host, Category::Process]);
        let scale = share_out(on_threads, &measured, &mut all);
        let compensated = Compensated::of(run, summary).regions;
        for (name, measured_ns) in measured {
            let own_ns = (compensated[name.index()].self_ns as f64 * scale) as u64;
            probes_ns += ((measured_ns as f64 * scale) as u64).saturating_sub(own_ns);
            all.insert(name, own_ns);
        }
    }
    share_out(
        on_streams,
        &own_times([Category::KERNELS, Category::COPIES].as_flattened()),
        &mut all,
    );
    all.retain(|name, _| {
        let it = &run.names[name.index()];
        it.category != Category::Process
            && !Category::COPIES.contains(&it.category)
            && !is_collective_kernel(it.plain())
            && Cause::of(it).is_none()
            && !it.is_marker()
    });
    OnPath {
        functions: all,
        probes_ns,
    }
}

/// Processes run side by side, so each is that of the one that loses the most.
fn gpu_faults<'a>(run: &Run, summary: &'a Summary) -> Vec<(u64, Fault<'a>)> {
    let highest = |name: &str| {
        let all = summary.profile.counters.iter().filter(|((id, owner), _)| {
            matches!(owner, Owner::Device(_)) && run.counters[id.index()].name == name
        });
        all.map(|it| it.1.most).reduce(f64::max)
    };
    let link = highest("device_pcie_link_width").zip(highest("device_pcie_link_speed"));
    let link = link
        .map(|(width, speed)| width * speed * RATE_BY_TRANSFER)
        .filter(|it| *it > 0.0)
        .unwrap_or(USUAL_LINK_RATE);
    let kernels = (0..)
        .zip(&summary.totals)
        .filter(|(id, _)| Category::KERNELS.contains(&run.names[*id as usize].category));
    let small = kernels
        .filter(|(_, it)| it.total_ns < it.calls * SMALL_NS)
        .max_by_key(|it| it.1.calls)
        .map(|it| it.0);
    let stack = summary.host_work().innermost_majority();
    let of_process = |(process, it): (&ProcessId, &'a GpuUse)| {
        let rate = if it.pinned[1] > 0 {
            it.pinned[0] as f64 / it.pinned[1] as f64
        } else {
            link
        };
        let staging = (it.pageable_exposed_ns as f64
            * (1.0 - it.pageable[0] as f64 / rate / it.pageable[1].max(1) as f64))
            as u64;
        let mut idle = it.idle_ns;
        idle[Idle::Copy as usize] = idle[Idle::Copy as usize].saturating_sub(staging);
        [
            (
                idle.iter().sum::<u64>().saturating_sub(it.recording_ns),
                Fault::GpuIdle(*process, idle, stack),
            ),
            (it.small_ns, Fault::SmallKernels(it, small.map(NameId))),
            (staging, Fault::PageableCopy(it, rate)),
            (
                it.exposed_ns.min(it.computing_ns),
                Fault::ExposedCommunication(it),
            ),
        ]
    };
    let worst = |kind| {
        summary
            .gpu_use
            .by_process
            .iter()
            .filter_map(|it| of_process(it).into_iter().nth(kind))
            .max_by_key(|it| it.0)
    };
    let throttled = summary
        .throttling
        .iter()
        .map(|(device, it)| (it.lost_ns(), Fault::GpuThrottled(*device, it)));
    (0..4)
        .filter_map(worst)
        .chain(throttled.max_by_key(|it| it.0))
        .collect()
}
