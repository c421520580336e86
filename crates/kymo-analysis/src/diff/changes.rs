//! What has become slower or faster from one run to another.

use std::collections::{BTreeMap, BTreeSet};

use kymo_store::{Category, Name, NameId, Run};
use rustc_hash::FxHashMap;

use crate::diff::matching::{Candidate, matched};
use crate::diff::noise::sigmas_needed;
use crate::diff::slices::{Slices, dispersions};
use crate::{CallTree, Summary};

/// A change counts only from this share of its kind's time on.
const MIN_SHARE: f64 = 0.02;
/// That share for sampled functions. It can be lower, as their noise is always known, while a
/// region with one instance shows none.
const MIN_SAMPLED_SHARE: f64 = 0.01;
/// Nothing shorter can be told from the scheduler's whims.
const MIN_NS: f64 = 5e6;
/// A deeper path is known by its innermost names, or memory would grow with the square of the depth.
const MAX_PATH: usize = 200;

/// What has a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    /// Its own samples.
    Function,
    /// Its own traced time.
    Region,
    /// Also a kind of copy.
    Kernel,
    /// The own time of the last function on it.
    Path,
    /// The whole run.
    Elapsed,
    /// The samples of all functions together.
    AllFunctions,
    /// The own times of all regions together.
    AllRegions,
}

/// A name in one of the runs: in the later one, if that has it.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct Named<'a> {
    pub run: &'a Run,
    pub name: &'a Name,
}

/// The time of one thing in both runs, in nanoseconds, or in events if those were sampled.
pub struct Change<'a> {
    #[allow(missing_docs)]
    pub subject: Subject,
    /// One name, or a path with the outermost first, or none for a total. `None` is `[other]`.
    pub names: Vec<Option<Named<'a>>>,
    /// Before and after.
    pub times: [u64; 2],
    /// The standard error of their difference.
    pub noise: f64,
    /// Whether it is beyond the noise, and large enough to matter.
    pub is_significant: bool,
    /// Whether the rest of the program has changed as much, as it does on a slower or faster machine.
    pub is_shared: bool,
}

impl Change<'_> {
    /// Above zero if it has become slower.
    pub fn rise(&self) -> i64 {
        self.times[1].wrapping_sub(self.times[0]) as i64
    }

    /// By how many percent it is slower, if it can be blamed for that. What is new, moved, shared
    /// or no function of the program cannot, and shows in the totals instead.
    pub fn regression(&self) -> Option<f64> {
        let is_marker = matches!(self.names[..], [Some(named)] if named.name.is_marker());
        let is_excused = self.subject == Subject::Path || self.is_shared || is_marker;
        self.percent()
            .filter(|_| self.is_significant && !is_excused)
    }

    /// `None` for something new.
    pub fn percent(&self) -> Option<f64> {
        (self.times[0] > 0).then(|| 100.0 * self.rise() as f64 / self.times[0] as f64)
    }
}

/// A time in both runs, with the variance of each.
#[derive(Clone, Copy, Default)]
struct Measure {
    times: [u64; 2],
    variances: [f64; 2],
}

impl Measure {
    fn add(&mut self, side: usize, time: u64, variance: f64) {
        self.times[side] = self.times[side].saturating_add(time);
        self.variances[side] += variance;
    }

    fn merge(&mut self, other: Self) {
        for side in 0..2 {
            self.add(side, other.times[side], other.variances[side]);
        }
    }

    fn is_in_both(self) -> bool {
        !self.times.contains(&0)
    }

    fn noise(self) -> f64 {
        (self.variances[0] + self.variances[1]).sqrt()
    }

    /// Whether it has gone no further than the rest of `all` has, within `sigmas` errors and `floor`.
    fn follows(self, all: Self, sigmas: f64, floor: f64) -> bool {
        let [before, after] = self.times.map(|time| time as f64);
        let rest = [0, 1].map(|side| all.times[side].saturating_sub(self.times[side]) as f64);
        // A rest that is smaller than this function says too little about the machine.
        if !self.is_in_both() || rest[0] < before || rest[1] == 0.0 {
            return false;
        }
        let expected = before * rest[1] / rest[0];
        let excess = if after > before {
            after - expected
        } else {
            expected - after
        };
        excess < floor.max(sigmas * self.noise())
    }
}

/// An index into [`Matches::named`].
type MatchId = usize;

/// Gives the names that mean the same in both runs one id.
struct Matches<'a> {
    ids: [FxHashMap<NameId, MatchId>; 2],
    named: Vec<Named<'a>>,
}

impl<'a> Matches<'a> {
    fn new(runs: [(&'a Run, &Summary); 2]) -> Self {
        let mut matches = Self {
            ids: Default::default(),
            named: Vec::new(),
        };
        let sampled = runs.map(|(_, summary)| {
            let on_paths = summary
                .profile
                .on_cpu
                .nodes
                .iter()
                .filter_map(|node| node.name);
            let running = summary
                .profile
                .functions()
                .into_iter()
                .map(|(name, _)| name);
            BTreeSet::from_iter(on_paths.chain(running))
        });
        let traced = runs.map(|(_, summary)| {
            let timed = NameId::enumerate(&summary.totals).filter(|(_, totals)| totals.self_ns > 0);
            let on_paths = summary.tree.nodes.iter().filter_map(|node| node.name);
            BTreeSet::from_iter(timed.map(|(name, _)| name).chain(on_paths))
        });
        for names in [sampled, traced] {
            let candidates = [0, 1].map(|side| {
                names[side]
                    .iter()
                    .map(|id| Candidate::new(*id, runs[side].0))
                    .collect()
            });
            for group in matched(candidates) {
                for (ids, members) in matches.ids.iter_mut().zip(&group) {
                    ids.extend(members.iter().map(|id| (*id, matches.named.len())));
                }
                // Namesakes that were added up go by the other run's one name for them.
                let side = usize::from(group[1].len() == 1 || group[0].is_empty());
                let run = runs[side].0;
                matches.named.push(Named {
                    run,
                    name: &run.names[group[side][0].index()],
                });
            }
        }
        matches
    }

    /// By id, for both runs: the variance for each sample that the function's slices show.
    fn dispersions(&self, runs: [(&Run, &Summary); 2]) -> Vec<[f64; 2]> {
        let mut slices = vec![[Slices::default(); 2]; self.named.len()];
        for (side, (_, summary)) in runs.into_iter().enumerate() {
            for (function, own) in &summary.slices {
                slices[self.ids[side][function]][side].merge(*own);
            }
        }
        slices.into_iter().map(dispersions).collect()
    }
}

type Measures = BTreeMap<(Subject, Vec<Option<MatchId>>), Measure>;

/// The significant ones first, and among those the largest rise.
pub fn changes<'a>(runs: [(&'a Run, &Summary); 2]) -> Vec<Change<'a>> {
    let matches = Matches::new(runs);
    let by_samples = runs
        .iter()
        .all(|(_, summary)| summary.profile.on_cpu.root().calls > 0);
    let dispersions = matches.dispersions(runs);
    let mut measures = Measures::new();
    for (side, (run, summary)) in runs.into_iter().enumerate() {
        let dispersion = |function| dispersions[matches.ids[side][&function]][side];
        measure(
            run,
            summary,
            by_samples,
            &dispersion,
            &mut |subject, names, time, variance| {
                let ids = names
                    .iter()
                    .map(|name| name.map(|name| matches.ids[side][&name]));
                measures
                    .entry((subject, ids.collect()))
                    .or_default()
                    .add(side, time, variance);
            },
        );
    }

    let mut kinds = BTreeMap::<Subject, Vec<Measure>>::new();
    for ((subject, _), measure) in &measures {
        kinds.entry(*subject).or_default().push(*measure);
    }
    let kinds = BTreeMap::from_iter(
        kinds
            .iter()
            .map(|(subject, all)| (*subject, Kind::of(*subject, all))),
    );
    let mut changes = Vec::new();
    for ((subject, ids), measure) in measures {
        let Kind {
            floor,
            sigmas,
            common,
        } = kinds[&subject];
        let change = measure.times[0].abs_diff(measure.times[1]) as f64;
        let is_significant = change >= floor.max(sigmas * measure.noise());
        // A GPU has a clock of its own, and its kernels have no total that could fail in their place.
        let can_drift = matches!(subject, Subject::Function | Subject::Region | Subject::Path);
        changes.push(Change {
            subject,
            names: ids
                .into_iter()
                .map(|id| id.map(|id| matches.named[id]))
                .collect(),
            times: measure.times,
            noise: measure.noise(),
            is_significant,
            is_shared: is_significant && can_drift && measure.follows(common, sigmas, floor),
        });
    }
    changes.sort_by_key(|change| {
        let is_sum = matches!(change.subject, Subject::AllFunctions | Subject::AllRegions);
        (
            !change.is_significant,
            is_sum,
            std::cmp::Reverse(change.rise()),
        )
    });
    changes
}

/// What the changes of one kind of subject are judged by.
#[derive(Clone, Copy)]
struct Kind {
    /// The smallest change that matters.
    floor: f64,
    sigmas: f64,
    /// The sum of those that both runs have.
    common: Measure,
}

impl Kind {
    fn of(subject: Subject, all: &[Measure]) -> Self {
        let total: f64 = all.iter().map(|measure| measure.times[0] as f64).sum();
        let share = if subject == Subject::Function {
            MIN_SAMPLED_SHARE
        } else {
            MIN_SHARE
        };
        let floor = (share * total).max(MIN_NS);
        // One that stays below the floor cannot raise a false alarm.
        let is_tested = |measure: &&Measure| measure.times.iter().any(|time| *time as f64 >= floor);
        let mut common = Measure::default();
        all.iter()
            .filter(|measure| measure.is_in_both())
            .for_each(|measure| common.merge(*measure));
        Self {
            floor,
            sigmas: sigmas_needed(all.iter().filter(is_tested).count()),
            common,
        }
    }
}

/// Takes a subject, its names, its time in one run, and the variance of that time.
type Add<'a> = dyn FnMut(Subject, &[Option<NameId>], u64, f64) + 'a;

/// Tells `add` of everything in one run that has a time.
fn measure(
    run: &Run,
    summary: &Summary,
    by_samples: bool,
    dispersion: &dyn Fn(NameId) -> f64,
    add: &mut Add,
) {
    let profile = &summary.profile;
    // A call path gets its share of the variance of its last function.
    let mut variance_per_ns = FxHashMap::default();
    for (name, [own, _]) in profile.functions() {
        if by_samples && own.samples > 0 {
            let weight = own.weight as f64 / own.samples as f64;
            let streaks = profile.streaks.get(&name).copied().unwrap_or_default();
            let between_slices = dispersion(name) * own.samples as f64;
            let variance = weight * weight * streaks.variance_of_samples().max(between_slices);
            variance_per_ns.insert(name, variance / own.weight.max(1) as f64);
            add(Subject::Function, &[Some(name)], own.weight, variance);
            // What one function gains between slices another loses, so that is no noise of the sum.
            add(
                Subject::AllFunctions,
                &[],
                own.weight,
                weight * weight * streaks.variance_of_samples(),
            );
        }
    }
    for (name, totals) in (0..)
        .zip(&summary.totals)
        .filter(|(_, totals)| totals.self_ns > 0)
    {
        let category = run.names[name as usize].category;
        let instances = totals
            .instances
            .completed(totals.calls, totals.self_ns as f64);
        let variance = instances.variance_of_sum();
        variance_per_ns.insert(NameId(name), variance / totals.self_ns as f64);
        if [Category::KERNELS, Category::COPIES]
            .as_flattened()
            .contains(&category)
        {
            add(
                Subject::Kernel,
                &[Some(NameId(name))],
                totals.self_ns,
                variance,
            );
        } else if category.is_region() && category != Category::Process {
            add(
                Subject::Region,
                &[Some(NameId(name))],
                totals.self_ns,
                variance,
            );
            add(Subject::AllRegions, &[], totals.self_ns, variance);
        }
    }

    let tree: &CallTree = if by_samples {
        &profile.on_cpu
    } else {
        &summary.tree
    };
    let is_process = |name: &Option<NameId>| {
        name.is_some_and(|name| run.names[name.index()].category == Category::Process)
    };
    for (id, node) in (0..)
        .zip(&tree.nodes)
        .skip(1)
        .filter(|(_, node)| node.own > 0)
    {
        // A process's root is named after its program, which two builds need not share.
        let outwards = tree.names_outwards(id).filter(|name| !is_process(name));
        let mut names = Vec::from_iter(outwards.take(MAX_PATH));
        names.reverse();
        let rate = node
            .name
            .and_then(|name| variance_per_ns.get(&name))
            .unwrap_or(&0.0);
        if !names.is_empty() {
            add(Subject::Path, &names, node.own, rate * node.own as f64);
        }
    }
    add(Subject::Elapsed, &[], summary.elapsed(run), 0.0);
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether a function with these times follows a program with those, at an error of 2.
    fn follows(own: [u64; 2], all: [u64; 2]) -> bool {
        let measure = |times| Measure {
            times,
            variances: [2.0, 2.0],
        };
        measure(own).follows(measure(all), 3.0, 1.0)
    }

    #[test]
    fn a_change_is_shared_only_as_far_as_the_rest_has_gone_the_same_way() {
        assert!(follows([100, 120], [800, 960]));
        assert!(follows([100, 80], [800, 640]));
        assert!(!follows([100, 120], [800, 820]));
        assert!(!follows([100, 140], [800, 980]));
        assert!(!follows([100, 120], [800, 680]));
    }

    #[test]
    fn a_small_rest_excuses_nothing() {
        assert!(!follows([100, 120], [110, 135]));
    }
}
