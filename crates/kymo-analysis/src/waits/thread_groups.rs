//! What threads that work side by side lose to locks, to uneven shares, and to a lack of CPUs.

use kymo_store::{NameId, Nanos, Run, State, ThreadId, Window};

use crate::Summary;
use crate::waits::class::Cause;

/// One thread's nanoseconds.
#[derive(Clone, Copy)]
struct Member {
    id: ThreadId,
    life: Window,
    work: f64,
    locked: f64,
    at_barrier: f64,
    preempted: f64,
    /// The part of that in which it had more to do than to spin in a wait.
    held_up: f64,
    /// Blocked for any other reason.
    idle: f64,
    /// The part of that in which it waits for a thread's end.
    joining: f64,
    function: Option<NameId>,
}

/// Time that would be saved, with the team that loses the most of it.
#[derive(Clone, Copy, Default)]
#[allow(missing_docs)]
pub struct Loss {
    pub cost_ns: u64,
    pub threads: usize,
    pub cpus: Option<u32>,
    pub busiest: ThreadId,
    /// Its work, and the mean.
    pub work_ns: [u64; 2],
    worst_ns: u64,
}

/// To locks, to imbalance, and to oversubscription. Each is that of the process that loses the most.
pub fn losses(run: &Run, summary: &Summary) -> [Loss; 3] {
    let (mut members, extent) = (vec![Vec::new(); run.processes.len()], summary.extent(run));
    let mut runnable = vec![0.0; run.processes.len()];
    for (it, totals) in run.threads.iter().zip(&summary.profile.threads) {
        runnable[it.process.index()] += runnable_ns(totals.state_ns);
    }
    for (id, it) in (0..).zip(&run.threads) {
        let life = Window {
            from: it.start.max(extent.from),
            to: Nanos(it.end.map(u64::from).unwrap_or(u64::MAX).min(extent.to.0)),
        };
        members[it.process.index()].push(Member::of(
            ThreadId(id),
            life,
            runnable[it.process.index()],
            summary,
        ));
    }
    let (mut worst, seen) = ([Loss::default(); 3], summary.seen(run));
    for (process, mut all) in run.processes.iter().zip(members) {
        let main = all
            .iter()
            .position(|it| run.is_main(&run.threads[it.id.index()]))
            .map(|it| all.remove(it));
        let length = |it: Window| seen.overlap(it.from, it.to).0 as f64;
        all.retain(|it| {
            it.work + it.locked + it.at_barrier + it.preempted > length(it.life) / 50.0
        });
        // A pool that is given next to nothing waits at a barrier too, as OpenMP's does under PyTorch.
        let has_work = |it: &Member| it.work + it.locked >= it.at_barrier / 100.0;
        if !all.iter().any(|it| has_work(it) && it.at_barrier > 0.0) {
            all.retain(has_work);
        }
        let mut teams = by_lifetime(all);
        teams.retain(|(_, team)| team.iter().any(has_work));
        let together: f64 = teams.iter().map(|it| length(it.0)).sum();
        let mut sums = [Loss::default(); 3];
        let is_alone = teams.is_empty();
        for (life, mut team) in teams {
            team.extend(
                main.map(|it| it.during(together, length(life)))
                    .filter(|it| it.work + it.locked > length(life) / 10.0),
            );
            judge(&team, process.cpus)
                .into_iter()
                .zip(&mut sums)
                .for_each(|(it, sum)| sum.add(it));
        }
        if let Some(main) = main.filter(|_| is_alone) {
            sums[2] = judge(&[main], process.cpus)[2];
        }
        // Where the recorder has no CPU to itself, the waits for it are not the program's fault.
        let cpus = process
            .cpus
            .filter(|it| sums[2].threads >= *it as usize)
            .map_or(f64::INFINITY, f64::from);
        let lifetime = process
            .end
            .map(u64::from)
            .unwrap_or(extent.to.0)
            .saturating_sub(process.start.0)
            .max(1) as f64;
        let recorder = run.totals.recorder_cpu_ns.0 as f64 / run.parts.len().max(1) as f64
            * (length(extent) / lifetime).min(1.0);
        sums[2].cost_ns = sums[2].cost_ns.saturating_sub((recorder / cpus) as u64);
        for (own, worst) in sums.into_iter().zip(&mut worst) {
            *worst = if own.cost_ns > worst.cost_ns {
                own
            } else {
                *worst
            };
        }
    }
    worst
}

impl Loss {
    fn add(&mut self, other: Self) {
        *self = Self {
            cost_ns: self.cost_ns + other.cost_ns,
            ..if other.worst_ns > self.worst_ns {
                other
            } else {
                *self
            }
        };
    }
}

fn runnable_ns<const N: usize>(state_ns: [u64; N]) -> f64 {
    state_ns[State::Running as usize] as f64 + state_ns[State::Preempted as usize] as f64
}

impl Member {
    /// `runnable` is the sum over its process's threads.
    fn of(id: ThreadId, life: Window, runnable: f64, summary: &Summary) -> Self {
        let it = &summary.profile.threads[id.index()];
        let state = |state: State| it.state_ns[state as usize] as f64;
        // Samples do not see the kernel, so they only say how the running time is shared.
        let scale = state(State::Running) / it.all.weight.max(1) as f64;
        let lost = |cause: Cause| {
            it.blocked_ns[cause as usize] as f64 + it.spun[cause as usize] as f64 * scale
        };
        let [locked, at_barrier] = [Cause::Lock, Cause::Barrier].map(lost);
        // Taking a free lock takes time too. While no other thread could run, that is all it can be.
        let others = runnable - runnable_ns(it.state_ns);
        let uncontended = (it.spun[Cause::Lock as usize] as f64 * scale - others).max(0.0);
        let locked = locked - uncontended;
        let work = state(State::Running) - it.spun.iter().sum::<u64>() as f64 * scale + uncontended;
        let idle = state(State::Running) + state(State::Blocked) - work - locked - at_barrier;
        let function = it
            .functions
            .iter()
            .map(|it| it.0)
            .find(|it| !summary.profile.is_waiting(*it));
        let preempted = state(State::Preempted);
        Self {
            id,
            life,
            work,
            locked,
            at_barrier,
            preempted,
            held_up: preempted * work / state(State::Running).max(1.0),
            idle,
            joining: lost(Cause::Join),
            function,
        }
    }

    /// The main thread's share in one team. It is taken to work alone before it waits for any.
    fn during(self, all_teams: f64, team: f64) -> Self {
        let share = team / all_teams.max(1.0);
        let work = (all_teams - self.idle - self.locked - self.at_barrier - self.preempted)
            .clamp(0.0, self.work.max(0.0));
        let [work, locked, at_barrier, preempted] =
            [work, self.locked, self.at_barrier, self.preempted].map(|it| it * share);
        Self {
            work,
            locked,
            at_barrier,
            preempted,
            held_up: self.held_up * share,
            idle: (self.idle - self.joining) * share,
            ..self
        }
    }
}

/// Threads whose lives overlap, with the time that they span.
fn by_lifetime(mut all: Vec<Member>) -> Vec<(Window, Vec<Member>)> {
    all.sort_by_key(|it| it.life.from.0);
    let mut teams: Vec<(Window, Vec<_>)> = Vec::new();
    for it in all {
        match teams.last_mut() {
            Some((life, team)) if it.life.from.0 < life.to.0 => {
                life.to.0 = life.to.0.max(it.life.to.0);
                team.push(it);
            }
            _ => teams.push((it.life, vec![it])),
        }
    }
    teams
}

fn judge(team: &[Member], cpus: Option<u32>) -> [Loss; 3] {
    let Some(busiest) = team.iter().max_by(|a, b| a.work.total_cmp(&b.work)) else {
        return Default::default();
    };
    let most = |all: &[Member], figure: &dyn Fn(&Member) -> f64| {
        all.iter().map(figure).fold(0.0, f64::max)
    };
    let total = |all: &[Member]| all.iter().map(|it| it.work).sum::<f64>();
    let (shared, preempted) = (
        total(team) / cpus.map_or(f64::INFINITY, f64::from),
        most(team, &|it| it.preempted),
    );

    let unlocked = shared.max(most(team, &|it| it.work + it.preempted));
    let locks = most(team, &|it| it.work + it.preempted + it.locked) - unlocked;

    // A thread that mostly waits for something else has another job.
    let is_peer =
        |it: &&Member| it.function == busiest.function || it.idle < it.work + it.at_barrier;
    let peers = Vec::from_iter(team.iter().filter(is_peer).copied());
    let mean = total(&peers) / peers.len() as f64;
    let uneven = most(&peers, &|it| it.work + (it.at_barrier - preempted).max(0.0)) - mean;
    let imbalance =
        uneven.min(most(&peers, &|it| it.work + it.at_barrier + it.preempted) - mean.max(shared));

    [
        (locks, team.len()),
        (imbalance, peers.len()),
        (most(team, &|it| it.held_up), team.len()),
    ]
    .map(|(cost, threads)| Loss {
        cost_ns: cost as u64,
        worst_ns: cost as u64,
        threads,
        cpus,
        busiest: busiest.id,
        work_ns: [busiest.work as u64, mean as u64],
    })
}
