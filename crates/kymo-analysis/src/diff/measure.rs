//! Lists everything in one run that `kymo diff` compares: the time of each function, kernel and call
//! path, with an estimate of how much that time would differ by chance in another run.

use kymo_store::{Category, NameId, Run};
use rustc_hash::FxHashMap;

use super::noise::Estimate;
use crate::aggregate::accumulators::Summary;
use crate::aggregate::call_tree::CallTree;

/// A deeper path is known by its innermost names, or memory would grow with the square of the depth.
const MAX_PATH_NAMES: usize = 200;

/// The kind of thing whose time is compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    /// A function, by its own samples.
    Function,
    /// A traced function or a marked range, by its own time.
    Region,
    /// A GPU kernel, or a kind of copy.
    Kernel,
    /// A call path, by the own time of its last function.
    Path,
    /// The whole run, by its elapsed time.
    Elapsed,
    /// The steady steps, by their elapsed time.
    Steps,
    /// The samples of all functions together.
    AllFunctions,
    /// The own times of all regions together.
    AllRegions,
}

impl Subject {
    /// Whether it is a time on the clock, and no sum over threads and ranks.
    pub fn is_elapsed_time(self) -> bool {
        matches!(self, Self::Elapsed | Self::Steps)
    }
}

/// Measures one run, and passes each time to a callback with its subject and its names: one name, a
/// path with the outermost first, or none for a total. A name of `None` is `[other]`.
pub struct Measurer<'a, F> {
    run: &'a Run,
    summary: &'a Summary,
    emit: F,
    /// The variance of each function for a nanosecond of its time, of which its paths get their share.
    variance_per_ns: FxHashMap<NameId, f64>,
}

impl<'a, F: FnMut(Subject, &[Option<NameId>], Estimate)> Measurer<'a, F> {
    pub fn new(run: &'a Run, summary: &'a Summary, emit: F) -> Self {
        Self {
            run,
            summary,
            emit,
            variance_per_ns: FxHashMap::default(),
        }
    }

    /// Measures the sampled functions. `dispersion` gives the variance for each sample that chance
    /// shows between the slices of the run.
    pub fn sampled_functions(&mut self, dispersion: impl Fn(NameId) -> f64) {
        for row in self.summary.profile.functions() {
            let (function, own) = (row.function, row.own);
            if own.count == 0 {
                continue;
            }
            // These two estimate the variance of the count. A time is the count times the weight of
            // a sample, so its variance has the square of that.
            let streaks = self
                .summary
                .streaks
                .get(&function)
                .copied()
                .unwrap_or_default();
            let of_streaks = streaks.variance_of_samples();
            let between_slices = dispersion(function) * own.count as f64;
            let weight = own.weight as f64 / own.count as f64;
            let estimate = |variance_of_count: f64| Estimate {
                time: own.weight,
                variance: weight * weight * variance_of_count,
            };

            let alone = estimate(of_streaks.max(between_slices));
            self.variance_per_ns
                .insert(function, alone.variance / own.weight.max(1) as f64);
            (self.emit)(Subject::Function, &[Some(function)], alone);
            // What one function gains between slices another loses, so that is no noise of the sum.
            (self.emit)(Subject::AllFunctions, &[], estimate(of_streaks));
        }
    }

    /// Measures the traced regions, the kernels and the copies.
    pub fn regions_and_kernels(&mut self) {
        for (name, totals) in NameId::enumerate(&self.summary.calls.by_name) {
            if totals.self_ns == 0 {
                continue;
            }
            let instances = totals
                .instances
                .completed(totals.calls, totals.self_ns as f64);
            let estimate = Estimate {
                time: totals.self_ns,
                variance: instances.variance_of_sum(),
            };
            self.variance_per_ns
                .insert(name, estimate.variance / totals.self_ns as f64);
            let category = self.run.names[name.index()].category;
            if Category::KERNELS.contains(&category) || Category::COPIES.contains(&category) {
                (self.emit)(Subject::Kernel, &[Some(name)], estimate);
            } else if category.is_region() && category != Category::Process {
                (self.emit)(Subject::Region, &[Some(name)], estimate);
                (self.emit)(Subject::AllRegions, &[], estimate);
            }
        }
    }

    /// Measures the call paths of `tree`. Call it after their functions have been measured.
    pub fn paths(&mut self, tree: &CallTree) {
        // A process's root is named after its program, which two builds need not share.
        let is_process = |name: &Option<NameId>| {
            name.is_some_and(|name| self.run.names[name.index()].category == Category::Process)
        };
        for (id, node) in (0..).zip(&tree.nodes).filter(|(_, node)| node.own > 0) {
            let outwards = tree.names_outwards(id).filter(|name| !is_process(name));
            let mut names: Vec<_> = outwards.take(MAX_PATH_NAMES).collect();
            if names.is_empty() {
                continue;
            }
            names.reverse();
            let variance_per_ns = node.name.and_then(|name| self.variance_per_ns.get(&name));
            let estimate = Estimate {
                time: node.own,
                variance: variance_per_ns.unwrap_or(&0.0) * node.own as f64,
            };
            (self.emit)(Subject::Path, &names, estimate);
        }
    }

    /// Measures an elapsed time. One run shows nothing of its noise.
    pub fn elapsed(&mut self, subject: Subject, time: u64) {
        (self.emit)(
            subject,
            &[],
            Estimate {
                time,
                variance: 0.0,
            },
        );
    }
}
