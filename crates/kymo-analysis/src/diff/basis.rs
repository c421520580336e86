//! Makes two runs of different sizes comparable: a steady step is compared with a steady step, and
//! the mean rank with the mean rank.

use std::collections::BTreeSet;

use kymo_store::Run;

use crate::aggregate::accumulators::Summary;

/// One side of a comparison.
#[derive(Clone, Copy)]
pub struct Compared<'a> {
    /// The run.
    pub run: &'a Run,
    /// The sums of its steady steps if both runs have steps, and else of all of it.
    pub summary: &'a Summary,
    /// How many steps `summary` covers, if it is of steps.
    pub steps: Option<u64>,
    /// The elapsed time of the run before and after those steps.
    pub other_ns: u64,
}

impl Compared<'_> {
    /// How many ranks the run has. A program without ranks counts as one.
    pub fn ranks(&self) -> usize {
        let ranks = self.run.processes.iter().filter_map(|process| process.rank);
        BTreeSet::from_iter(ranks).len().max(1)
    }

    /// What this run's elapsed time is multiplied by, to stand for as many steps as `other` has.
    pub(super) fn step_factor(&self, other: &Self) -> f64 {
        match (self.steps, other.steps) {
            (Some(own), Some(other)) => other as f64 / own as f64,
            _ => 1.0,
        }
    }

    /// What its sums over the ranks are multiplied by, to stand for as many ranks too.
    pub(super) fn sum_factor(&self, other: &Self) -> f64 {
        self.step_factor(other) * other.ranks() as f64 / self.ranks() as f64
    }
}
