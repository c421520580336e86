//! Looks for every kind of finding (a thing that is worth fixing in a program), keeps those that
//! cost enough time, and sorts them.
//!
//! Real jobs run for hours, so a program with steps is judged by its steady ones. Its start-up has a
//! finding of its own, and what follows its last step is looked at by itself.

use std::mem::discriminant;

use kymo_store::{Category, Dispatch, TimeRange};

use super::activities::{ActivityCost, InputPipeline};
use super::contention::Contention;
use super::exposed_communication::ExposedCommunication;
use super::finding::Finding;
use super::gpu_idle::GpuIdle;
use super::gpu_throttled::GpuThrottled;
use super::host_sync::HostSync;
use super::hot_function::PathFunctions;
use super::kind::FindingKind;
use super::late_ranks::{Pattern, RankLoss};
use super::oversubscription::Oversubscription;
use super::pageable_copy::PageableCopy;
use super::slow_start::SlowStart;
use super::slow_steps::SlowSteps;
use super::small_kernels::SmallKernels;
use super::small_messages::SmallMessages;
use super::thread_imbalance::{SerialSection, TeamLosses};
use crate::aggregate::accumulators::gpu_idle::IdleCause;
use crate::model::blame::Culprit;
use crate::model::scope::Scope;
use crate::stacks::activity::Activity;
use crate::stacks::wait_class::WaitClass;
use crate::steps::Steps;

/// A finding costs at least this long...
const MIN_COST_NS: f64 = 20e6;
/// ...and at least this share of the time.
const MIN_SHARE: f64 = 0.1;
/// Most loops have some periodic upkeep, so slow steps need this greater share.
const MIN_SLOW_STEPS_SHARE: f64 = 0.2;
/// Every program has a start, so a slow one needs this greater share.
const MIN_START_SHARE: f64 = 0.25;
/// Some function is always the first, so a hot function needs this greater share.
const MIN_HOT_SHARE: f64 = 0.4;

/// The phases of a run in which findings are looked for.
pub struct Phases<'a> {
    pub whole: &'a Scope<'a>,
    pub steady: Option<(&'a Scope<'a>, &'a Steps)>,
    /// Whether the times of different ranks are on one clock.
    pub can_compare_ranks: bool,
}

/// A finding, with the number by which it is sorted.
struct Ranked {
    finding: Finding,
    score: f64,
}

/// The findings so far.
struct Ranking<'a> {
    phases: &'a Phases<'a>,
    found: Vec<Ranked>,
    /// How long the program would take without Kymo.
    elapsed_ns: f64,
}

fn threshold(length_ns: f64, share: f64) -> f64 {
    MIN_COST_NS.max(length_ns * share)
}

/// The findings of a run, the most telling first.
pub fn find(phases: &Phases) -> Vec<Finding> {
    let whole = phases.whole;
    let fixed_ns = whole
        .path_blame(|site| site.activity.is_some_and(Activity::is_fixed_cost))
        .total();
    let mut ranking = Ranking {
        phases,
        found: Vec::new(),
        elapsed_ns: whole.length_ns(),
    };
    // What every job of its kind pays once would hide the faults of a short trial.
    let own_ns = whole.length_ns() - fixed_ns;
    match phases.steady {
        Some((steady, steps)) => ranking.search_steps(steady, steps, own_ns),
        None => {
            let imports = SlowStart::of_imports(whole).map(slow_start);
            ranking.add(imports, whole, whole.length_ns(), MIN_START_SHARE);
            ranking.search(whole, own_ns);
        }
    }

    let Ranking {
        mut found,
        elapsed_ns,
        ..
    } = ranking;
    found.sort_by(|a, b| b.score.total_cmp(&a.score));
    let with_share = |Ranked { finding, .. }| Finding {
        share: (finding.cost_ns as f64 / elapsed_ns).min(1.0),
        ..finding
    };
    found.into_iter().map(with_share).collect()
}

fn slow_start((found, culprit): (SlowStart, Culprit)) -> Finding {
    Finding::new(
        culprit.time_ns,
        Some(culprit),
        FindingKind::SlowStart(found),
    )
}

impl<'a> Ranking<'a> {
    /// The steps, if `scope` is the steady ones.
    fn steps_of(&self, scope: &Scope) -> Option<&'a Steps> {
        let (steady, steps) = self.phases.steady?;
        (steady.range == scope.range).then_some(steps)
    }

    /// Keeps those of `findings` in `scope` that cost `min_share` of `length_ns`, and are of a new kind.
    fn add(
        &mut self,
        findings: impl IntoIterator<Item = Finding>,
        scope: &Scope,
        length_ns: f64,
        min_share: f64,
    ) {
        let steps = self.steps_of(scope);
        for mut finding in findings {
            let cost_ns = finding.cost_ns as f64;
            let is_hot = matches!(finding.kind, FindingKind::HotFunction);
            let is_like =
                |other: &Ranked| discriminant(&other.finding.kind) == discriminant(&finding.kind);
            if cost_ns < threshold(length_ns, min_share)
                || (!is_hot && self.found.iter().any(is_like))
            {
                continue;
            }
            let share = (cost_ns / length_ns).min(1.0);
            let example = finding.culprit.as_ref().map(|culprit| culprit.example);
            let typical = steps.map(|steps| steps.typical().time);
            let known = finding
                .instance
                .or(typical)
                .or(example.filter(|time| time.from < time.to));
            finding.instance = known.or(Some(scope.range));
            finding.share_of_steps = steps.map(|_| share);
            finding.is_estimated = scope.is_estimated();
            self.found.push(Ranked {
                score: share * finding.kind.specificity(),
                finding,
            });
        }
    }

    fn search_steps(&mut self, steady: &Scope, steps: &Steps, own_ns: f64) {
        let whole = self.phases.whole;
        let phase = |from, to| Scope::new(whole.model, TimeRange { from, to });
        let start_up = phase(whole.range.from, steady.range.from);
        let start = SlowStart::of_steps(&start_up).map(slow_start);
        self.add(start, &start_up, whole.length_ns(), MIN_START_SHARE);

        let slow = SlowSteps::find(steady, steps).map(|(found, culprit)| Finding {
            instance: Some(found.slowest.time),
            ..Finding::new(found.cost_ns, culprit, FindingKind::SlowSteps(found))
        });
        self.add(slow, steady, steady.length_ns(), MIN_SLOW_STEPS_SHARE);
        self.search(steady, steady.length_ns());

        // Compiling in the warm-up is a part of the start, and is judged like it.
        let compilation = compilation(whole, threshold(whole.length_ns(), MIN_START_SHARE));
        self.add(compilation, whole, whole.length_ns(), MIN_START_SHARE);

        let shutdown = phase(steady.range.to, whole.range.to);
        if shutdown.length_ns() >= threshold(own_ns, MIN_START_SHARE) {
            self.search(&shutdown, whole.length_ns());
        }
    }

    /// Looks for the findings that any phase can have. Their costs are judged against `length_ns`.
    fn search(&mut self, scope: &Scope, mut length_ns: f64) {
        let steps = self.steps_of(scope).map(Steps::steady_count);
        let hot = PathFunctions::of(scope, threshold(length_ns, MIN_SHARE), steps);
        length_ns -= hot.probes_ns;
        self.elapsed_ns -= hot.probes_ns;
        let min_ns = threshold(length_ns, MIN_SHARE);
        let mut found = thread_findings(scope, min_ns);
        found.extend(activity_findings(scope, min_ns));
        if self.phases.can_compare_ranks {
            found.extend(rank_findings(scope, min_ns, steps.is_some()));
        }
        found.extend(gpu_findings(scope, steps));
        self.add(found, scope, length_ns, MIN_SHARE);

        // No function runs while its thread waits for a CPU.
        let others = || self.found.iter().map(|ranked| &ranked.finding);
        let crowding =
            others().find(|other| matches!(other.kind, FindingKind::Oversubscription(_)));
        let running_ns = length_ns - crowding.map_or(0.0, |found| found.cost_ns as f64);
        let mut hot = hot.all;
        hot.retain(|hot| !others().any(|other| explains(other, hot, scope)));
        let hot = hot
            .into_iter()
            .map(|hot| Finding::new(hot.time_ns, Some(hot), FindingKind::HotFunction));
        self.add(
            hot,
            scope,
            length_ns,
            MIN_HOT_SHARE * running_ns / length_ns,
        );
    }
}

fn thread_findings(scope: &Scope, min_ns: f64) -> Vec<Finding> {
    let mut found = Vec::new();
    if let Some(locks) = Contention::find(scope, WaitClass::Lock, min_ns) {
        found.push(Finding::new(
            locks.cost_ns,
            locks.waiter.clone(),
            FindingKind::LockContention(locks),
        ));
    }
    if let Some(gil) = Contention::find(scope, WaitClass::Gil, min_ns) {
        found.push(Finding::new(
            gil.cost_ns,
            gil.holder.clone(),
            FindingKind::GilContention(gil),
        ));
    }
    if let Some(crowd) = Oversubscription::find(scope, min_ns) {
        let work = scope.path_blame(|site| site.is_work() && site.wait.is_none());
        let culprit = work.culprit(&scope.model.summary.stacks.sites);
        found.push(Finding::new(
            crowd.cost_ns,
            culprit,
            FindingKind::Oversubscription(crowd),
        ));
    }
    if let Some(team) = TeamLosses::find(scope) {
        let kind = FindingKind::ThreadImbalance(team.imbalance);
        found.push(Finding::new(
            team.imbalance_ns,
            team.imbalance_culprit,
            kind,
        ));
        if let Some(culprit) = team.serial_culprit {
            let kind = FindingKind::SerialSection(team.serial);
            found.push(Finding::new(culprit.time_ns, Some(culprit), kind));
        }
    }
    found
}

fn compilation(scope: &Scope, min_ns: f64) -> Option<Finding> {
    let cost = ActivityCost::find(scope, Activity::Compilation, min_ns)?;
    Some(Finding::new(
        cost.cost_ns,
        cost.culprit,
        FindingKind::Compilation,
    ))
}

fn activity_findings(scope: &Scope, min_ns: f64) -> Vec<Finding> {
    let mut found = Vec::from_iter(compilation(scope, min_ns));
    if let Some(cost) = ActivityCost::find(scope, Activity::GarbageCollection, min_ns) {
        found.push(Finding::new(
            cost.cost_ns,
            cost.culprit,
            FindingKind::GcPause,
        ));
    }
    if let Some(cost) = ActivityCost::find(scope, Activity::Loading, min_ns) {
        let kind = FindingKind::InputPipeline(InputPipeline::of(scope));
        found.push(Finding::new(cost.cost_ns, cost.culprit, kind));
    }
    found
}

fn rank_findings(scope: &Scope, min_ns: f64, is_in_steps: bool) -> Vec<Finding> {
    let mut found = Vec::new();
    if let Some(RankLoss {
        pattern,
        late,
        mut cost_ns,
        culprit,
    }) = RankLoss::find(scope, min_ns)
    {
        let ranks = late.all_ranks;
        let kind = match pattern {
            Pattern::Chain => FindingKind::LateSender(late),
            Pattern::Imbalance => FindingKind::RankImbalance(late),
            // Ranks that train on GPUs cannot share a host's work out, so a repair takes it away.
            Pattern::ExtraWork if late.call.is_none() => {
                cost_ns *= f64::from(ranks) / f64::from(ranks - 1);
                FindingKind::RankStraggler(late)
            }
            // By convention the first rank does a job's serial work, before and after its steps.
            Pattern::ExtraWork if late.ranks == [0] && !is_in_steps => {
                FindingKind::SerialSection(SerialSection {
                    workers: ranks,
                    rank: Some(0),
                })
            }
            Pattern::Straggler | Pattern::ExtraWork => FindingKind::RankStraggler(late),
        };
        found.push(Finding::new(cost_ns, culprit, kind));
    }
    if let Some(small) = SmallMessages::find(scope, min_ns) {
        found.push(Finding::new(
            small.cost_ns,
            small.culprit.clone(),
            FindingKind::SmallMessages(small),
        ));
    }
    found
}

/// Processes and devices run side by side, so each of these is of the one that loses the most.
fn gpu_findings(scope: &Scope, steps: Option<u64>) -> Vec<Finding> {
    let summary = scope.model.summary;
    // Reading a kernel's own counters leaves its GPU idle for far longer than the program would.
    let mut counters = summary.kernel_counters.keys();
    let mut found = Vec::new();
    if counters.any(|(_, counter)| !counter.ends_with(Dispatch::ESTIMATE)) {
        return found;
    }
    if let Some(idle) = GpuIdle::find(scope) {
        let host = scope.path_blame(|site| site.wait != Some(WaitClass::Gpu));
        let host = host.culprit(&summary.stacks.sites);
        // The recording slows the host down, and the GPU is idle for as much longer.
        let idle_ns = idle.causes.total_ns() as f64;
        let real_ns = (idle_ns - scope.recording_ns).max(0.0);
        if let Some(small) = SmallKernels::find(scope, real_ns / idle_ns.max(1.0)) {
            found.push(Finding::new(
                small.cost_ns,
                host.clone(),
                FindingKind::SmallKernels(small),
            ));
        }
        if idle.main_cause() == IdleCause::Synchronisation
            && let Some(sync) = HostSync::find(scope, steps)
        {
            found.push(Finding::new(
                sync.cost_ns,
                sync.culprit.clone(),
                FindingKind::HostSync(sync),
            ));
        }
        found.push(Finding::new(real_ns, host, FindingKind::GpuIdle(idle)));
    }
    if let Some(copies) = PageableCopy::find(scope) {
        let calls = scope.path_blame(|site| site.wait == Some(WaitClass::Gpu));
        let culprit = calls.culprit(&summary.stacks.sites);
        found.push(Finding::new(
            copies.cost_ns as f64,
            culprit,
            FindingKind::PageableCopy(copies),
        ));
    }
    if let Some(exposed) = ExposedCommunication::find(scope) {
        found.push(Finding::new(
            exposed.cost_ns as f64,
            None,
            FindingKind::ExposedCommunication(exposed),
        ));
    }
    if let Some(held) = GpuThrottled::find(scope) {
        found.push(Finding::new(
            held.cost_ns as f64,
            None,
            FindingKind::GpuThrottled(held),
        ));
    }
    found
}

/// Whether `other` is the reason why the `hot` function is on the critical path. The other finding
/// then names that code, and a second one would only repeat it.
fn explains(other: &Finding, hot: &Culprit, scope: &Scope) -> bool {
    let function = hot.line().function;
    let names = |culprit: &Option<Culprit>| {
        culprit
            .as_ref()
            .is_some_and(|own| own.line().function == function)
    };
    let category = scope.model.run.names[function.index()].category;
    match &other.kind {
        // A finding of a GPU that costs half of a kernel's time explains it.
        FindingKind::SmallKernels(_) | FindingKind::GpuThrottled(_) | FindingKind::GpuIdle(_)
            if Category::KERNELS.contains(&category) =>
        {
            2.0 * other.cost_ns as f64 >= hot.time_ns
        }
        FindingKind::Oversubscription(crowd) if crowd.group.threads == 1 => false,
        FindingKind::LockContention(locks) => names(&locks.holder) || names(&other.culprit),
        _ => names(&other.culprit),
    }
}
