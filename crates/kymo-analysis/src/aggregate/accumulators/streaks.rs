//! Measures how long threads stay in each sampled function.
//!
//! A *streak* is a series of consecutive samples of one thread in one function. The samples of a
//! streak are not independent, so `kymo diff` needs their lengths to tell how noisy a count is.

use kymo_store::{NameId, Run, Sample, Stacks};
use rustc_hash::FxHashMap;

use crate::aggregate::accumulator::Accumulator;
use crate::aggregate::moments::Moments;
use crate::id_map::IdMap;
use crate::stacks::site_reader::KnownSite;

/// The lengths of each function's streaks, in samples.
pub type StreaksByFunction = FxHashMap<NameId, Moments>;

#[derive(Clone, Copy)]
struct Streak {
    function: NameId,
    samples: u64,
}

impl Streak {
    fn add_to(self, lengths: &mut StreaksByFunction) {
        lengths
            .entry(self.function)
            .or_default()
            .add(self.samples as f64);
    }
}

/// The accumulator of [`StreaksByFunction`].
pub struct StreakCounter<'a> {
    stacks: &'a Stacks,
    /// For each thread, the streak that its last sample belongs to.
    current: Vec<Option<Streak>>,
    lengths: StreaksByFunction,
}

impl<'a> Accumulator<'a> for StreakCounter<'a> {
    type Output = StreaksByFunction;

    fn new(run: &'a Run) -> Self {
        Self {
            stacks: &run.stacks,
            current: vec![None; run.threads.len()],
            lengths: StreaksByFunction::default(),
        }
    }

    fn sample(&mut self, sample: &Sample, _: KnownSite) {
        let function = self.stacks.innermost(sample.stack).function;
        match &mut self.current[sample.thread.index()] {
            Some(streak) if streak.function == function => streak.samples += 1,
            current => {
                if let Some(ended) = current.replace(Streak {
                    function,
                    samples: 1,
                }) {
                    ended.add_to(&mut self.lengths);
                }
            }
        }
    }

    fn finish(mut self) -> StreaksByFunction {
        for streak in self.current.into_iter().flatten() {
            streak.add_to(&mut self.lengths);
        }
        self.lengths
    }

    fn merge(into: &mut StreaksByFunction, other: StreaksByFunction, ids: &IdMap) {
        for (function, lengths) in other {
            into.entry(ids.name(function)).or_default().merge(lengths);
        }
    }
}
