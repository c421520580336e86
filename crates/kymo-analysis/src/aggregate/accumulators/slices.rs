//! Counts how each function's samples are spread over a run, which is cut into 16 equal *slices*.
//!
//! A function's share can rise and fall for two reasons. The program may have phases, which come
//! again in every run. Or it is chance: the machine has a slow spell, or the sampler's clock drifts
//! in and out of step with a loop. `kymo diff` tells these apart by comparing the slices of two runs,
//! and counts only chance as noise.

use kymo_store::{NameId, Run, Sample, Stacks};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::aggregate::accumulator::Accumulator;
use crate::id_map::IdMap;
use crate::stacks::site_reader::KnownSite;

/// A run's samples are cut into this many equal slices, in the order in which they were taken.
const SLICES: usize = 16;
/// While samples are still coming, slices are finer. When all are full, neighbours are joined.
const FINE_SLICES: usize = 4 * SLICES;
/// Two runs have the same phases from this correlation on, which chance seldom gives to 16 slices.
const MIN_CORRELATION: f64 = 0.8;
/// Chance is credited with at most five times the error of independent samples, or 25 times their
/// variance, so that a large new burst of work is still significant.
const MAX_DISPERSION: f64 = 25.0;

/// The samples of one function in each slice.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Slices([f32; SLICES]);

impl Slices {
    /// Adds the samples of `other`, slice by slice.
    pub fn merge(&mut self, other: Self) {
        for (count, more) in self.0.iter_mut().zip(other.0) {
            *count += more;
        }
    }

    fn total(self) -> f64 {
        self.0.into_iter().map(f64::from).sum()
    }

    /// The sample covariance over the n slices: (Σab − Σa·Σb/n) / (n − 1).
    fn covariance(self, other: Self) -> f64 {
        let pairs = self.0.into_iter().zip(other.0);
        let products: f64 = pairs
            .map(|(own, theirs)| f64::from(own) * f64::from(theirs))
            .sum();
        (products - self.total() * other.total() / SLICES as f64) / (SLICES - 1) as f64
    }

    fn variance(self) -> f64 {
        self.covariance(self).max(0.0)
    }

    /// The variance that chance adds to the function's count for each of its samples, given its
    /// slices in another run. That is about 1 for independent samples, and 0 if the two runs have
    /// the same phases.
    pub fn dispersion(self, other_run: Self) -> f64 {
        // The correlation is the covariance divided by this.
        let spread = (self.variance() * other_run.variance()).sqrt();
        if self.covariance(other_run) > MIN_CORRELATION * spread {
            return 0.0;
        }
        // The count is the sum of n slices, so it has n times the variance of one.
        (SLICES as f64 * self.variance() / self.total().max(1.0)).min(MAX_DISPERSION)
    }
}

/// The slices of each function that has enough samples to show a spread.
pub type SlicesByFunction = FxHashMap<NameId, Slices>;

/// The accumulator of [`SlicesByFunction`]. It does not know how many samples will come.
pub struct Slicer<'a> {
    stacks: &'a Stacks,
    samples: u64,
    /// A fine slice holds two to this power samples.
    width_bits: u32,
    counts: FxHashMap<NameId, Box<[u32; FINE_SLICES]>>,
}

impl Slicer<'_> {
    fn add(&mut self, function: NameId) {
        if self.samples >> self.width_bits == FINE_SLICES as u64 {
            self.join_neighbours();
        }
        let counts = self
            .counts
            .entry(function)
            .or_insert_with(|| Box::new([0; FINE_SLICES]));
        let count = &mut counts[(self.samples >> self.width_bits) as usize];
        *count = count.saturating_add(1);
        self.samples += 1;
    }

    /// Doubles the width of the fine slices, which frees the second half of them.
    fn join_neighbours(&mut self) {
        self.width_bits += 1;
        for counts in self.counts.values_mut() {
            for index in 0..FINE_SLICES / 2 {
                counts[index] = counts[2 * index].saturating_add(counts[2 * index + 1]);
            }
            counts[FINE_SLICES / 2..].fill(0);
        }
    }

    /// Shares each fine slice out among the final ones that it overlaps.
    fn resample(&self, counts: &[u32; FINE_SLICES]) -> Slices {
        // Where a fine slice begins, measured in final slices.
        let edge = |index: usize| {
            let samples_before = ((index as u64) << self.width_bits).min(self.samples);
            samples_before as f64 * SLICES as f64 / self.samples as f64
        };
        let mut slices = Slices::default();
        for (index, count) in counts.iter().enumerate().filter(|(_, count)| **count > 0) {
            let (start, end) = (edge(index), edge(index + 1));
            for (number, slice) in (0..).map(f64::from).zip(&mut slices.0) {
                let overlap = (end.min(number + 1.0) - start.max(number)).max(0.0);
                *slice += (f64::from(*count) * overlap / (end - start)) as f32;
            }
        }
        slices
    }
}

impl<'a> Accumulator<'a> for Slicer<'a> {
    type Output = SlicesByFunction;

    fn new(run: &'a Run) -> Self {
        Self {
            stacks: &run.stacks,
            samples: 0,
            width_bits: 0,
            counts: FxHashMap::default(),
        }
    }

    fn sample(&mut self, sample: &Sample, _: KnownSite) {
        self.add(self.stacks.innermost(sample.stack).function);
    }

    fn finish(self) -> SlicesByFunction {
        let mut by_function = SlicesByFunction::default();
        for (function, counts) in &self.counts {
            let samples: u64 = counts.iter().map(|count| u64::from(*count)).sum();
            if samples >= SLICES as u64 {
                by_function.insert(*function, self.resample(counts));
            }
        }
        by_function
    }

    /// The two are taken to have run side by side, as ranks do.
    fn merge(into: &mut SlicesByFunction, other: SlicesByFunction, ids: &IdMap) {
        for (function, slices) in other {
            into.entry(ids.name(function)).or_default().merge(slices);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The slices of the samples, out of `count`, that `is_chosen` gives to one function.
    fn slices(count: u64, is_chosen: impl Fn(u64) -> bool) -> Slices {
        let run = Run::default();
        let mut slicer = Slicer::new(&run);
        for index in 0..count {
            slicer.add(NameId(is_chosen(index).into()));
        }
        slicer.finish()[&NameId(1)]
    }

    #[test]
    fn slices_are_equal_however_many_samples_there_are() {
        for count in [40, 1024, 1025, 3000] {
            for slice in slices(count, |_| true).0 {
                assert!((slice - count as f32 / 16.0).abs() < 0.01);
            }
        }
    }

    #[test]
    fn a_phase_of_both_runs_is_no_noise_but_a_spell_of_one_is() {
        let phase = slices(1600, |index| (400..600).contains(&index));
        let longer_phase = slices(1640, |index| (400..640).contains(&index));
        assert_eq!(phase.dispersion(longer_phase), 0.0);
        assert_eq!(longer_phase.dispersion(phase), 0.0);

        let steady = slices(1600, |index| index % 8 == 0);
        let with_spell = slices(1600, |index| index % 8 == 0 || (900..1000).contains(&index));
        assert!(steady.dispersion(with_spell) < 0.1);
        assert!(with_spell.dispersion(steady) > 10.0);
    }
}
