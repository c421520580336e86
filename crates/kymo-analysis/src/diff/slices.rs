//! How each function's samples are spread over a run.
//!
//! A function's share can rise and fall for two reasons. The program may have phases, which come
//! again in every run. Or it is chance: the machine has a slow spell, or the sampler's clock drifts
//! in and out of step with a loop. Two runs tell these apart, and only chance is noise.

use kymo_store::NameId;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

/// A run's samples are cut into this many equal slices, in the order in which they were taken.
const SLICES: usize = 16;
/// While samples are still coming, slices are finer. When all are full, neighbours are joined.
const FINE_SLICES: usize = 4 * SLICES;
/// Two runs have the same phases from this correlation on, which chance seldom gives to 16 slices.
const MIN_CORRELATION: f64 = 0.8;
/// Chance is credited with at most five times the error of independent samples, so that a large
/// new burst of work is still significant.
const MAX_DISPERSION: f64 = 25.0;

/// The samples of one function in each slice.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Slices([f32; SLICES]);

impl Slices {
    pub fn merge(&mut self, other: Self) {
        for (count, more) in self.0.iter_mut().zip(other.0) {
            *count += more;
        }
    }

    fn total(self) -> f64 {
        self.0.into_iter().map(f64::from).sum()
    }

    fn covariance(self, other: Self) -> f64 {
        let products = self
            .0
            .into_iter()
            .zip(other.0)
            .map(|(a, b)| f64::from(a) * f64::from(b));
        let centred = products.sum::<f64>() - self.total() * other.total() / SLICES as f64;
        centred / (SLICES - 1) as f64
    }
}

/// For a function in each of two runs: the variance for each of its samples that chance shows
/// between its slices. That is about 1 for independent samples, and 0 if the runs have the same phases.
pub fn dispersions(runs: [Slices; 2]) -> [f64; 2] {
    let [before, after] = runs.map(|slices| slices.covariance(slices).max(0.0));
    if runs[0].covariance(runs[1]) > MIN_CORRELATION * (before * after).sqrt() {
        return [0.0; 2];
    }
    [(before, runs[0]), (after, runs[1])].map(|(variance, slices)| {
        (SLICES as f64 * variance / slices.total().max(1.0)).min(MAX_DISPERSION)
    })
}

/// Counts samples by function and slice, without knowing how many will come.
#[derive(Default)]
pub struct Slicer {
    samples: u64,
    /// A fine slice holds two to this power samples.
    width_bits: u32,
    counts: FxHashMap<NameId, Box<[u32; FINE_SLICES]>>,
}

impl Slicer {
    pub fn add(&mut self, function: NameId) {
        if self.samples >> self.width_bits == FINE_SLICES as u64 {
            self.width_bits += 1;
            for counts in self.counts.values_mut() {
                **counts =
                    std::array::from_fn(|index| match counts.get(2 * index..2 * index + 2) {
                        Some(pair) => pair[0].saturating_add(pair[1]),
                        None => 0,
                    });
            }
        }
        let counts = self
            .counts
            .entry(function)
            .or_insert_with(|| Box::new([0; FINE_SLICES]));
        let count = &mut counts[(self.samples >> self.width_bits) as usize];
        *count = count.saturating_add(1);
        self.samples += 1;
    }

    /// The slices of each function that has enough samples to show a spread.
    pub fn finish(self) -> FxHashMap<NameId, Slices> {
        // The edges of the fine slices, measured in final ones.
        let edge = |index: usize| {
            let samples = ((index as u64) << self.width_bits).min(self.samples);
            samples as f64 * SLICES as f64 / self.samples as f64
        };
        let mut all = FxHashMap::default();
        for (function, counts) in &self.counts {
            if counts.iter().map(|count| u64::from(*count)).sum::<u64>() < SLICES as u64 {
                continue;
            }
            let mut slices = Slices::default();
            for (index, count) in counts.iter().enumerate().filter(|(_, count)| **count > 0) {
                let (start, end) = (edge(index), edge(index + 1));
                for (number, slice) in (0..).map(f64::from).zip(&mut slices.0) {
                    let overlap = (end.min(number + 1.0) - start.max(number)).max(0.0);
                    *slice += (f64::from(*count) * overlap / (end - start)) as f32;
                }
            }
            all.insert(*function, slices);
        }
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The slices of the samples, out of `count`, that `is_its` gives to one function.
    fn slices(count: u64, is_its: impl Fn(u64) -> bool) -> Slices {
        let mut slicer = Slicer::default();
        (0..count).for_each(|index| slicer.add(NameId(is_its(index).into())));
        slicer.finish()[&NameId(1)]
    }

    #[test]
    fn slices_are_equal_however_many_samples_there_are() {
        for count in [40, 1024, 1025, 3000] {
            let error = |slice: f32| (slice - count as f32 / 16.0).abs();
            assert!(
                slices(count, |_| true)
                    .0
                    .into_iter()
                    .all(|slice| error(slice) < 0.01)
            );
        }
    }

    #[test]
    fn a_phase_of_both_runs_is_no_noise_but_a_spell_of_one_is() {
        let phase = slices(1600, |index| (400..600).contains(&index));
        let longer_phase = slices(1640, |index| (400..640).contains(&index));
        assert_eq!(dispersions([phase, longer_phase]), [0.0; 2]);

        let steady = slices(1600, |index| index % 8 == 0);
        let with_spell = slices(1600, |index| index % 8 == 0 || (900..1000).contains(&index));
        let [calm, disturbed] = dispersions([steady, with_spell]);
        assert!(calm < 0.1 && disturbed > 10.0, "{calm} {disturbed}");
    }
}
