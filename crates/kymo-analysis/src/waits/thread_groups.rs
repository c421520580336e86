//! Estimates what threads that work side by side lose to locks, to uneven shares of the work, and to
//! a lack of CPUs.
//!
//! A *group* is a set of threads of one process whose lives overlap, such as a pool or an OpenMP
//! team. A group ends when its slowest member does. So each loss is how much sooner that member
//! would end with one cause removed, though never sooner than all the work fits on the CPUs.

use kymo_store::{NameId, Nanos, Process, Run, ThreadId, TimeRange, TimeRangeSet};

use crate::aggregate::accumulators::Summary;
use crate::aggregate::accumulators::profile::ThreadTotals;
use crate::aggregate::summary::seen_stretches;
use crate::aggregate::wait_class::WaitClass;

/// A thread belongs to no group unless it is active for over one part in this many of its life.
const ACTIVE_ONE_IN: f64 = 50.0;
/// The main thread belongs to a group if it works for over one part in this many of the group's life.
const MAIN_ONE_IN: f64 = 10.0;
/// A thread has no work if it waits at barriers for over this many times as long as it works.
const MAX_BARRIER_TO_WORK: f64 = 100.0;

/// The time that a process loses to one cause, described by the group that loses the most of it.
#[derive(Clone, Copy, Default)]
pub struct GroupLoss {
    /// How much sooner the process would end. It is the sum over its groups.
    pub cost_ns: u64,
    /// How many threads the group has.
    pub threads: usize,
    /// How many CPUs the process was allowed.
    pub cpus: Option<u32>,
    /// The thread of the group that works the most.
    pub busiest: ThreadId,
    /// The work of that thread.
    pub busiest_work_ns: u64,
    /// The mean work of the threads that share its job.
    pub mean_work_ns: u64,
    /// What the described group loses by itself.
    group_cost_ns: u64,
}

impl GroupLoss {
    /// Adds the loss of another group of the same process, which ran at another time.
    fn add(&mut self, other: Self) {
        let cost_ns = self.cost_ns + other.cost_ns;
        if other.group_cost_ns > self.group_cost_ns {
            *self = other;
        }
        self.cost_ns = cost_ns;
    }

    /// Takes the loss of another process if that is greater. Processes run side by side.
    fn keep_worse(&mut self, other: Self) {
        if other.cost_ns > self.cost_ns {
            *self = other;
        }
    }
}

/// The losses to each cause.
#[derive(Clone, Copy, Default)]
pub struct ThreadLosses {
    pub locks: GroupLoss,
    pub imbalance: GroupLoss,
    pub oversubscription: GroupLoss,
}

impl ThreadLosses {
    /// For each cause, the loss of the process that loses the most to it.
    pub fn of(run: &Run, summary: &Summary) -> Self {
        let extent = summary.extent(run);
        let seen = seen_stretches(run);
        let mut worst = Self::default();
        for (process, members) in run
            .processes
            .iter()
            .zip(members_by_process(run, summary, extent))
        {
            let mut losses = process_losses(members, process.cpus, &seen);
            let crowding = &mut losses.oversubscription;
            let recorder_ns = recorder_share_ns(run, process, crowding.threads, extent, &seen);
            crowding.cost_ns = crowding.cost_ns.saturating_sub(recorder_ns);
            worst.combine(losses, GroupLoss::keep_worse);
        }
        worst
    }

    fn combine(&mut self, other: Self, combine: fn(&mut GroupLoss, GroupLoss)) {
        combine(&mut self.locks, other.locks);
        combine(&mut self.imbalance, other.imbalance);
        combine(&mut self.oversubscription, other.oversubscription);
    }
}

/// How one thread has spent its time, in nanoseconds.
#[derive(Clone, Copy)]
struct Member {
    id: ThreadId,
    is_main: bool,
    life: TimeRange,
    /// Running, and not spinning in a wait.
    work: f64,
    /// Sleeping or spinning for a lock.
    locked: f64,
    /// Sleeping or spinning at a barrier.
    at_barrier: f64,
    /// Waiting for a CPU.
    preempted: f64,
    /// The part of `preempted` in which it had more to do than to spin in a wait.
    held_up: f64,
    /// Waiting for any other reason.
    idle: f64,
    /// The part of `idle` in which it waited for a thread's end.
    joining: f64,
    /// Its most sampled function that is no wait.
    function: Option<NameId>,
}

fn runnable_ns(thread: &ThreadTotals) -> f64 {
    thread.running_ns as f64 + thread.preempted_ns as f64
}

fn members_by_process(run: &Run, summary: &Summary, extent: TimeRange) -> Vec<Vec<Member>> {
    let mut runnable = vec![0.0; run.processes.len()];
    for (thread, totals) in run.threads.iter().zip(&summary.profile.threads) {
        runnable[thread.process.index()] += runnable_ns(totals);
    }
    let mut members = vec![Vec::new(); run.processes.len()];
    for (id, thread) in ThreadId::enumerate(&run.threads) {
        let process = thread.process.index();
        members[process].push(Member::new(id, runnable[process], extent, run, summary));
    }
    members
}

impl Member {
    /// `process_runnable_ns` is the time in which threads of its process could run, added up.
    fn new(
        id: ThreadId,
        process_runnable_ns: f64,
        extent: TimeRange,
        run: &Run,
        summary: &Summary,
    ) -> Self {
        let thread = &run.threads[id.index()];
        let totals = &summary.profile.threads[id.index()];
        let running = totals.running_ns as f64;
        let preempted = totals.preempted_ns as f64;

        // Samples do not see the kernel, so they only say how the running time is shared.
        let ns_per_weight = running / totals.samples.weight.max(1) as f64;
        let spinning =
            |class: WaitClass| totals.spin_weight_by_class[class as usize] as f64 * ns_per_weight;
        let waiting =
            |class: WaitClass| totals.blocked_ns_by_class[class as usize] as f64 + spinning(class);
        let all_spinning = totals.spin_weight_by_class.iter().sum::<u64>() as f64 * ns_per_weight;

        // Taking a free lock takes time too. While no other thread could run, that is all it can be.
        let others_runnable = process_runnable_ns - runnable_ns(totals);
        let uncontended = (spinning(WaitClass::Lock) - others_runnable).max(0.0);
        let locked = waiting(WaitClass::Lock) - uncontended;
        let at_barrier = waiting(WaitClass::Barrier);
        let work = running - all_spinning + uncontended;

        let mut functions = totals.functions.iter().map(|(function, _)| *function);
        Self {
            id,
            is_main: run.is_main(thread),
            life: TimeRange {
                from: thread.start.max(extent.from),
                to: thread.end.unwrap_or(Nanos::MAX).min(extent.to),
            },
            work,
            locked,
            at_barrier,
            preempted,
            // Pre-emption strikes work and spinning alike.
            held_up: preempted * work / running.max(1.0),
            idle: running + totals.blocked_ns as f64 - work - locked - at_barrier,
            joining: waiting(WaitClass::Join),
            function: functions.find(|function| !summary.profile.is_waiting(*function)),
        }
    }

    fn is_active(&self, seen: &TimeRangeSet) -> bool {
        self.work + self.locked + self.at_barrier + self.preempted
            > seen_ns(self.life, seen) / ACTIVE_ONE_IN
    }

    /// A pool that is given next to nothing waits at a barrier too, as OpenMP's does under PyTorch.
    fn has_work(&self) -> bool {
        self.work + self.locked >= self.at_barrier / MAX_BARRIER_TO_WORK
    }

    /// The main thread's part in a group that lives for `group_ns`, out of `all_groups_ns`.
    ///
    /// Only the thread's totals are known. All its waits are taken to fall while some group lives,
    /// so it works for the rest of that time, and any further work is done alone.
    fn part_in_group(self, group_ns: f64, all_groups_ns: f64) -> Self {
        let share = group_ns / all_groups_ns.max(1.0);
        let not_waiting =
            all_groups_ns - self.idle - self.locked - self.at_barrier - self.preempted;
        Self {
            work: not_waiting.clamp(0.0, self.work.max(0.0)) * share,
            locked: self.locked * share,
            at_barrier: self.at_barrier * share,
            preempted: self.preempted * share,
            held_up: self.held_up * share,
            idle: (self.idle - self.joining) * share,
            ..self
        }
    }
}

fn seen_ns(time: TimeRange, seen: &TimeRangeSet) -> f64 {
    seen.overlap(time.from, time.to).as_f64()
}

struct Group {
    life: TimeRange,
    members: Vec<Member>,
}

/// Gathers the threads whose lives overlap.
fn group_by_lifetime(mut members: Vec<Member>) -> Vec<Group> {
    members.sort_by_key(|member| member.life.from);
    let mut groups: Vec<Group> = Vec::new();
    for member in members {
        match groups.last_mut() {
            Some(group) if member.life.from < group.life.to => {
                group.life.to = group.life.to.max(member.life.to);
                group.members.push(member);
            }
            _ => groups.push(Group {
                life: member.life,
                members: vec![member],
            }),
        }
    }
    groups
}

/// Adds up the losses of the groups that the threads of one process form.
fn process_losses(
    mut members: Vec<Member>,
    cpus: Option<u32>,
    seen: &TimeRangeSet,
) -> ThreadLosses {
    // The main thread lives through all groups, and would join them into one.
    let main_index = members.iter().position(|member| member.is_main);
    let main = main_index.map(|index| members.remove(index));
    members.retain(|member| member.is_active(seen));
    // Threads without work count only where others do work and meet them at barriers.
    if !members
        .iter()
        .any(|member| member.has_work() && member.at_barrier > 0.0)
    {
        members.retain(Member::has_work);
    }
    let mut groups = group_by_lifetime(members);
    groups.retain(|group| group.members.iter().any(Member::has_work));

    let mut losses = ThreadLosses::default();
    if let Some(main) = main
        && groups.is_empty()
    {
        losses.oversubscription = group_losses(&[main], cpus).oversubscription;
    }
    let all_groups_ns: f64 = groups.iter().map(|group| seen_ns(group.life, seen)).sum();
    for mut group in groups {
        let group_ns = seen_ns(group.life, seen);
        if let Some(part) = main.map(|main| main.part_in_group(group_ns, all_groups_ns))
            && part.work + part.locked > group_ns / MAIN_ONE_IN
        {
            group.members.push(part);
        }
        losses.combine(group_losses(&group.members, cpus), GroupLoss::add);
    }
    losses
}

/// How long the `threads` of `process` have waited for Kymo's recorder, which is not their fault.
///
/// That happens only if they fill all CPUs. One recorder's CPU time is then taken evenly from those,
/// and evenly over the life of the process, of which only a part may have been read.
fn recorder_share_ns(
    run: &Run,
    process: &Process,
    threads: usize,
    extent: TimeRange,
    seen: &TimeRangeSet,
) -> u64 {
    let Some(cpus) = process.cpus.filter(|cpus| threads >= *cpus as usize) else {
        return 0;
    };
    let lifetime = process
        .end
        .unwrap_or(extent.to)
        .saturating_sub(process.start);
    let share_read = (seen_ns(extent, seen) / lifetime.as_f64().max(1.0)).min(1.0);
    let one_recorder_ns = run.totals.recorder_cpu_ns.as_f64() / run.parts.len().max(1) as f64;
    (one_recorder_ns * share_read / f64::from(cpus)) as u64
}

fn longest(members: &[Member], time: impl Fn(&Member) -> f64) -> f64 {
    members.iter().map(time).fold(0.0, f64::max)
}

fn total_work(members: &[Member]) -> f64 {
    members.iter().map(|member| member.work).sum()
}

fn group_losses(group: &[Member], cpus: Option<u32>) -> ThreadLosses {
    let Some(busiest) = group.iter().max_by(|a, b| a.work.total_cmp(&b.work)) else {
        return ThreadLosses::default();
    };
    // No repair lets the group end before all its work fits on the CPUs.
    let cpu_bound = total_work(group) / cpus.map_or(f64::INFINITY, f64::from);

    // Locks: the slowest member with its waits for them, against the slowest without.
    let with_locks = longest(group, |member| {
        member.work + member.preempted + member.locked
    });
    let without_locks = longest(group, |member| member.work + member.preempted).max(cpu_bound);

    // Imbalance: the slowest member, against the mean that each would have with even shares.
    // A thread that mostly waits for something else has another job, and could take no share.
    let shares_the_job = |member: &Member| {
        member.function == busiest.function || member.idle < member.work + member.at_barrier
    };
    let peers: Vec<_> = group.iter().copied().filter(shares_the_job).collect();
    let mean_work = total_work(&peers) / peers.len() as f64;
    // A wait at a barrier shows another's excess in that round, unless the other was pre-empted.
    let preempted = longest(group, |member| member.preempted);
    let uneven = longest(&peers, |member| {
        member.work + (member.at_barrier - preempted).max(0.0)
    });
    let elapsed = longest(&peers, |member| {
        member.work + member.at_barrier + member.preempted
    });
    let imbalance = (uneven - mean_work).min(elapsed - mean_work.max(cpu_bound));

    // The casts turn a loss below zero into none.
    let loss = |cost: f64, threads: usize| GroupLoss {
        cost_ns: cost as u64,
        threads,
        cpus,
        busiest: busiest.id,
        busiest_work_ns: busiest.work as u64,
        mean_work_ns: mean_work as u64,
        group_cost_ns: cost as u64,
    };
    ThreadLosses {
        locks: loss(with_locks - without_locks, group.len()),
        imbalance: loss(imbalance, peers.len()),
        oversubscription: loss(longest(group, |member| member.held_up), group.len()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn worker(work: f64) -> Member {
        Member {
            id: ThreadId(0),
            is_main: false,
            life: TimeRange::ALL,
            work,
            locked: 0.0,
            at_barrier: 0.0,
            preempted: 0.0,
            held_up: 0.0,
            idle: 0.0,
            joining: 0.0,
            function: None,
        }
    }

    #[test]
    fn even_shares_would_end_at_the_mean() {
        let loss = group_losses(&[worker(900.0), worker(300.0), worker(300.0)], Some(8)).imbalance;
        assert_eq!(
            (loss.cost_ns, loss.busiest_work_ns, loss.mean_work_ns),
            (400, 900, 500)
        );
    }

    #[test]
    fn a_lock_costs_only_as_much_as_the_cpus_could_make_up() {
        let group = [Member {
            locked: 300.0,
            ..worker(100.0)
        }; 4];
        assert_eq!(group_losses(&group, Some(4)).locks.cost_ns, 300);
        assert_eq!(group_losses(&group, Some(2)).locks.cost_ns, 200);
        assert_eq!(group_losses(&group, Some(1)).locks.cost_ns, 0);
    }

    #[test]
    fn a_thread_with_another_job_takes_no_share_of_the_work() {
        let logger = Member {
            idle: 950.0,
            function: Some(NameId(1)),
            ..worker(50.0)
        };
        assert_eq!(
            group_losses(&[worker(1000.0), logger], Some(8))
                .imbalance
                .cost_ns,
            0
        );
    }

    #[test]
    fn threads_whose_lives_overlap_form_one_group() {
        let living = |(from, to)| Member {
            life: TimeRange {
                from: Nanos(from),
                to: Nanos(to),
            },
            ..worker(1.0)
        };
        let groups = group_by_lifetime([(40, 50), (0, 20), (25, 40), (10, 30)].map(living).into());
        assert_eq!(
            Vec::from_iter(groups.iter().map(|group| group.members.len())),
            [3, 1]
        );
    }
}
