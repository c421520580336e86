//! Finds *teams*: threads or processes that share one job, so that work could move between them.
//!
//! The members of a team run the same code or meet at barriers, and at times they work side by side.
//! A logger beside a worker is no team, nor are threads that serve requests in turn.

use std::collections::BTreeMap;

use kymo_store::{NameId, Nanos, ProcessId, Run, ThreadId, TimeRange};
use rustc_hash::FxHashMap;

use super::graph::{Actor, EdgeKind, Track, Wait, WaitGraph};
use super::overlap_count::OverlapCount;
use crate::aggregate::accumulators::stack_timeline::{StackTimeline, Stay, StayKind};
use crate::stacks::activity::Activity;
use crate::stacks::wait_class::WaitClass;

/// A member has at least one part in this many of the work of the busiest.
const MIN_WORK_PART: u64 = 100;
/// Members work side by side for at least one part in this many of the time in which any works.
const MIN_OVERLAP_PART: f64 = 20.0;
/// A function is one of a thread's main ones if it has one part in this many of its top one's time.
const MAIN_FUNCTION_PART: u64 = 3;

/// The sampled work of one thread.
#[derive(Default)]
pub struct Workload {
    pub total: Nanos,
    /// The work by the innermost function outside the system's libraries.
    pub by_function: FxHashMap<NameId, Nanos>,
    meets_barriers: bool,
}

/// The workload of each thread.
pub fn workloads(timeline: &StackTimeline) -> Vec<Workload> {
    let of_thread = |stays: &Vec<Stay>| {
        let mut workload = Workload::default();
        for stay in stays {
            let Stay { weight, kind, .. } = *stay;
            let site = &timeline.sites[stay.site];
            workload.meets_barriers |= site.wait == Some(WaitClass::Barrier);
            if kind == StayKind::Running
                && site.is_work()
                && !site.activity.is_some_and(Activity::is_fixed_cost)
                && let Some(function) = site.innermost
            {
                workload.total += weight;
                *workload.by_function.entry(function).or_default() += weight;
            }
        }
        workload
    };
    timeline.threads.iter().map(of_thread).collect()
}

/// What threads of one team have in common.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum GroupKey<'a> {
    Function(NameId),
    Barriers(ProcessId),
    /// Being a process of this program, as the compilers of a build are.
    Program(&'a str),
}

fn keys<'a>(thread: ThreadId, workload: &Workload, run: &'a Run) -> Vec<GroupKey<'a>> {
    let top = workload.by_function.values().max().copied();
    let mut keys = Vec::new();
    for (&function, &time) in &workload.by_function {
        if Some(time * MAIN_FUNCTION_PART) >= top {
            keys.push(GroupKey::Function(function));
        }
    }
    let own = &run.threads[thread.index()];
    if workload.meets_barriers {
        keys.push(GroupKey::Barriers(own.process));
    }
    let name = &run.process_of(thread).name;
    if run.is_main(own) && *name != run.processes[0].name {
        keys.push(GroupKey::Program(name));
    }
    keys
}

/// Threads that share a job.
pub struct Team {
    pub members: Vec<ThreadId>,
    /// The work of all members together.
    pub workload: Workload,
    /// How many members have something to do, over time.
    pub busy: OverlapCount,
    /// How many could work at once: as many as ever have, or else as there are CPUs.
    pub capacity: u32,
}

impl Team {
    /// The share of the time of `range` that the team would save if all who could took their share.
    pub fn idle_share(&self, range: TimeRange) -> f64 {
        let idle =
            |busy: u32| 1.0 - f64::from(busy.clamp(1, self.capacity)) / f64::from(self.capacity);
        self.busy.mean(range, idle)
    }

    fn of(
        members: Vec<ThreadId>,
        run: &Run,
        workloads: &[Workload],
        graphs: &[WaitGraph],
    ) -> Option<Self> {
        let process = run.threads[members[0].index()].process;
        let is_one_process = members
            .iter()
            .all(|id| run.threads[id.index()].process == process);
        // Without a waker that handed over, a timed wait is a timer's, whose thread has another job.
        let is_idle = |wait: &Wait| match wait.class {
            WaitClass::Start | WaitClass::Barrier | WaitClass::Join | WaitClass::Signal => true,
            WaitClass::TimedSignal => wait
                .edge
                .is_some_and(|edge| edge.kind == EdgeKind::Handover),
            WaitClass::Input => !is_one_process,
            _ => false,
        };
        let (mut busy, mut running) = (Vec::new(), Vec::new());
        for graph in graphs {
            let tracks = members
                .iter()
                .filter_map(|id| graph.track_of(Actor::Thread(*id)));
            for track in tracks {
                let life = TimeRange {
                    from: graph.window.from,
                    to: track.end,
                };
                busy.extend(track.waiting(is_idle).gaps(life));
                running.extend(running_times(track, graph));
            }
        }
        let whole = TimeRange {
            from: graphs.first()?.window.from,
            to: graphs.last()?.window.to,
        };
        let running = OverlapCount::of(running);
        let share = |least: u32| running.mean(whole, |count| f64::from(count >= least));
        let first = &run.processes[process.index()];
        let host_cpus = run.hosts.get(first.host).and_then(|host| host.cpus);
        let cpus = if is_one_process {
            first.cpus.or(host_cpus)
        } else {
            host_cpus.or(first.cpus)
        };
        let busy = OverlapCount::of(busy);
        let capacity = busy.peak().min(cpus.unwrap_or(u32::MAX));
        // However little the lighter members have to do, they do it beside the others.
        let mut work = Vec::from_iter(members.iter().map(|id| workloads[id.index()].total));
        work.sort_unstable();
        let light_ns = work[..work.len() / 2].iter().sum::<Nanos>().as_f64();
        let overlap_ns = share(2) * whole.length().as_f64();
        let works_together = share(2) * MIN_OVERLAP_PART > share(1) || overlap_ns > light_ns / 2.0;
        let mut workload = Workload::default();
        for own in members.iter().map(|id| &workloads[id.index()]) {
            workload.total += own.total;
            for (function, time) in &own.by_function {
                *workload.by_function.entry(*function).or_default() += *time;
            }
        }
        (capacity > 1 && works_together).then_some(Self {
            workload,
            members,
            busy,
            capacity,
        })
    }
}

fn running_times(track: &Track, graph: &WaitGraph) -> Vec<TimeRange> {
    let work = track.work(graph.window.from).into_iter();
    work.flat_map(|time| track.preempted.gaps(time)).collect()
}

/// The teams of a run. Ranks are never in one team, as they have an analysis of their own.
pub fn teams(run: &Run, workloads: &[Workload], graphs: &[WaitGraph]) -> Vec<Team> {
    // Each thread points to another of its group, and the group's leader to itself.
    let mut leaders = Vec::from_iter(0..workloads.len());
    let leader_of = |leaders: &mut [usize], mut index: usize| {
        while leaders[index] != index {
            leaders[index] = leaders[leaders[index]];
            index = leaders[index];
        }
        index
    };
    let mut first_with_key = FxHashMap::default();
    for (thread, workload) in ThreadId::enumerate(workloads) {
        let process = run.process_of(thread);
        for common in keys(thread, workload, run) {
            let key = (process.job, process.rank, common);
            let first = *first_with_key.entry(key).or_insert(thread.index());
            let own = leader_of(&mut leaders, thread.index());
            leaders[own] = leader_of(&mut leaders, first);
        }
    }
    let mut groups = BTreeMap::<usize, Vec<ThreadId>>::new();
    for thread in ThreadId::all(workloads.len()) {
        let leader = leader_of(&mut leaders, thread.index());
        groups.entry(leader).or_default().push(thread);
    }
    let work = |thread: &ThreadId| workloads[thread.index()].total;
    let mut teams = Vec::new();
    for mut members in groups.into_values() {
        let most = members.iter().map(work).max().unwrap_or_default();
        members.retain(|thread| work(thread) * MIN_WORK_PART > most);
        if members.len() > 1 {
            teams.extend(Team::of(members, run, workloads, graphs));
        }
    }
    teams
}
