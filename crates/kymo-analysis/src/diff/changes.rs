//! Compares two runs (stored recordings), and lists the [`Change`] in the time of every function,
//! kernel and call path, and of the whole.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use kymo_store::{Name, NameId, Run};
use rustc_hash::FxHashMap;

use super::basis::Compared;
use super::matching::{AFTER, BEFORE, Both, Candidate, matched};
use super::measure::{Measurer, Subject};
use super::noise::{Comparison, Criteria, Estimate};
use crate::aggregate::accumulators::Summary;
use crate::aggregate::accumulators::slices::Slices;

/// A change counts only from this share of the time of all things of its kind on.
const MIN_SHARE: f64 = 0.02;
/// That share for sampled functions. It can be lower, as their noise is always known, while a
/// traced function with one call shows none.
const MIN_SAMPLED_SHARE: f64 = 0.01;

/// A name with the run that it is from, which is the later one if that has it.
#[derive(Clone, Copy)]
pub struct RunName<'a> {
    /// The run in which the ids inside the name are valid.
    pub run: &'a Run,
    /// The name.
    pub name: &'a Name,
}

/// The time of one thing in both runs, in nanoseconds, or in events if those were sampled.
pub struct Change<'a> {
    /// What kind of thing it is.
    pub subject: Subject,
    /// One name, or a path with the outermost first, or none for a total. `None` is `[other]`.
    pub names: Vec<Option<RunName<'a>>>,
    /// The time in the earlier run.
    pub before: u64,
    /// The time in the later run.
    pub after: u64,
    /// The standard error of their difference.
    pub noise: f64,
    /// Whether the difference is beyond the noise, and large enough to matter.
    pub is_significant: bool,
    /// Whether the rest of the program has changed as much, as it does on a slower or faster machine.
    pub is_shared: bool,
    /// Whether the runs have different numbers of ranks, which moves time between all things.
    is_of_scaling: bool,
}

impl Change<'_> {
    /// The difference in time, which is above zero if the thing has become slower.
    pub fn rise(&self) -> i64 {
        self.after.wrapping_sub(self.before) as i64
    }

    /// The rise in percent. `None` for something new.
    pub fn percent(&self) -> Option<f64> {
        (self.before > 0).then(|| 100.0 * self.rise() as f64 / self.before as f64)
    }

    /// By how many percent the thing is slower, if it can be blamed for that. What is new, moved,
    /// shared or no function of the program cannot, and shows in the totals instead.
    pub fn regression(&self) -> Option<f64> {
        let is_marker = matches!(self.names[..], [Some(only)] if only.name.is_marker());
        let is_excused =
            self.subject == Subject::Path || self.is_shared || self.is_of_scaling || is_marker;
        self.percent()
            .filter(|_| self.is_significant && !is_excused)
    }
}

/// An index into [`CommonNames::names`].
type CommonId = usize;

/// Gives the names that mean the same in both runs one id.
#[derive(Default)]
struct CommonNames<'a> {
    ids: Both<FxHashMap<NameId, CommonId>>,
    names: Vec<RunName<'a>>,
}

impl<'a> CommonNames<'a> {
    /// Matches some `names` of each of the `runs`.
    fn add(&mut self, runs: Both<&'a Run>, names: Both<BTreeSet<NameId>>) {
        let candidates = [BEFORE, AFTER].map(|side| {
            let ids = names[side].iter();
            ids.map(|id| Candidate::new(*id, runs[side])).collect()
        });
        for group in matched(candidates) {
            for (ids, members) in self.ids.iter_mut().zip(&group) {
                ids.extend(members.iter().map(|id| (*id, self.names.len())));
            }
            // Functions of one name that were added up go by the other run's one name for them.
            let side = if group[AFTER].len() == 1 || group[BEFORE].is_empty() {
                AFTER
            } else {
                BEFORE
            };
            let run = runs[side];
            self.names.push(RunName {
                run,
                name: &run.names[group[side][0].index()],
            });
        }
    }

    /// How the samples of each common name are spread over each run.
    fn slices(&self, summaries: Both<&Summary>) -> Vec<Both<Slices>> {
        let mut slices = vec![Both::<Slices>::default(); self.names.len()];
        for side in [BEFORE, AFTER] {
            for (function, own) in &summaries[side].slices {
                slices[self.ids[side][function]][side].merge(*own);
            }
        }
        slices
    }
}

fn sampled_names(summary: &Summary) -> BTreeSet<NameId> {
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
        .map(|row| row.function);
    on_paths.chain(running).collect()
}

fn traced_names(summary: &Summary) -> BTreeSet<NameId> {
    let on_paths = summary.calls.tree.nodes.iter().filter_map(|node| node.name);
    let timed = NameId::enumerate(&summary.calls.by_name).filter(|(_, totals)| totals.self_ns > 0);
    on_paths.chain(timed.map(|(name, _)| name)).collect()
}

/// The times in both runs, by subject and by the common ids of its names.
type Comparisons = BTreeMap<Subject, BTreeMap<Vec<Option<CommonId>>, Comparison>>;

fn measure_both(sides: Both<Compared>, common: &CommonNames) -> Comparisons {
    let (runs, summaries) = (sides.map(|side| side.run), sides.map(|side| side.summary));
    let sum_factor = sides[AFTER].sum_factor(&sides[BEFORE]);
    let both_have_samples = summaries
        .iter()
        .all(|summary| summary.profile.on_cpu.root().calls > 0);
    let slices = common.slices(summaries);
    let mut comparisons = Comparisons::new();
    for (side, other_side) in [(BEFORE, AFTER), (AFTER, BEFORE)] {
        let (summary, ids) = (summaries[side], &common.ids[side]);
        let mut measurer = Measurer::new(runs[side], summary, |subject, names, estimate| {
            let key = names
                .iter()
                .map(|name| name.map(|name| ids[&name]))
                .collect();
            let times = comparisons
                .entry(subject)
                .or_default()
                .entry(key)
                .or_default();
            if side == BEFORE {
                times.before += estimate;
            } else {
                let factor = if subject.is_elapsed_time() {
                    1.0
                } else {
                    sum_factor
                };
                times.after += Estimate {
                    time: (estimate.time as f64 * factor).round() as u64,
                    variance: estimate.variance * factor * factor,
                };
            }
        });
        let mut tree = &summary.calls.tree;
        if both_have_samples {
            tree = &summary.profile.on_cpu;
            measurer.sampled_functions(|function| {
                let slices = &slices[ids[&function]];
                slices[side].dispersion(slices[other_side])
            });
        }
        measurer.regions_and_kernels();
        measurer.paths(tree);
        let read_ns = summary.elapsed_ns(runs[side]) as f64;
        let scaled_ns = (read_ns * sides[side].step_factor(&sides[BEFORE])) as u64;
        measurer.elapsed(Subject::Elapsed, scaled_ns + sides[side].other_ns);
        if sides[side].steps.is_some() {
            measurer.elapsed(Subject::Steps, scaled_ns);
        }
    }
    comparisons
}

/// Compares an earlier run with a later one, whose times are scaled to the steps and the ranks of the
/// earlier. The significant changes come first, and among those the largest rise.
pub fn changes(sides: [Compared<'_>; 2]) -> Vec<Change<'_>> {
    let (runs, summaries) = (sides.map(|side| side.run), sides.map(|side| side.summary));
    let has_other_ranks = sides[BEFORE].ranks() != sides[AFTER].ranks();
    // A function that is both sampled and traced has two names, which must not be taken for namesakes.
    let mut common = CommonNames::default();
    common.add(runs, summaries.map(sampled_names));
    common.add(runs, summaries.map(traced_names));

    let mut changes = Vec::new();
    for (subject, by_names) in measure_both(sides, &common) {
        let min_share = match subject {
            Subject::Function => MIN_SAMPLED_SHARE,
            _ => MIN_SHARE,
        };
        let criteria = Criteria::new(&Vec::from_iter(by_names.values().copied()), min_share);
        // A GPU has a clock of its own, and its kernels have no total that could fail in their place.
        let can_drift = matches!(subject, Subject::Function | Subject::Region | Subject::Path);
        for (ids, times) in by_names {
            let is_significant = criteria.is_significant(times);
            changes.push(Change {
                subject,
                names: ids
                    .into_iter()
                    .map(|id| id.map(|id| common.names[id]))
                    .collect(),
                before: times.before.time,
                after: times.after.time,
                noise: times.noise(),
                is_significant,
                is_of_scaling: has_other_ranks && !subject.is_elapsed_time(),
                is_shared: is_significant && can_drift && criteria.follows_the_rest(times),
            });
        }
    }
    changes.sort_by_key(|change| {
        let is_sum = matches!(change.subject, Subject::AllFunctions | Subject::AllRegions);
        (!change.is_significant, is_sum, Reverse(change.rise()))
    });
    changes
}
