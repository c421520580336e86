//! Ranks code by how much the program would gain if that code were faster, from causal experiments.
//!
//! An experiment makes one *candidate* (a function or a line) seem faster by some percentage, the
//! *speed-up*, by pausing all other threads whenever it runs. Meanwhile it measures how often the
//! program passes each *progress point*. An experiment with no speed-up is a *baseline*.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use kymo_store::{Candidate, Experiment, Run};

use super::causal_estimate::{Gain, PeriodSums};

/// Candidates are ranked by their gain at the speed-up that is nearest to this, in percent.
const RANKING_SPEEDUP: u8 = 50;
/// Gains that are surely below this many percent need no order among themselves.
const NEGLIGIBLE_GAIN: f64 = 5.0;
/// A candidate is worth trying if it has more than one in this many samples.
const NOTABLE_ONE_IN: u64 = 20;
/// A baseline that serves all candidates is filed under this name, which no candidate has.
const SHARED_BASELINE: &str = "";

/// What speeding up one candidate does to one progress point.
pub struct Curve<'a> {
    /// The name of the candidate.
    pub selection: &'a str,
    /// The gain at each speed-up that was tried. `None` where there are too few experiments.
    pub gains: BTreeMap<u8, Option<Gain>>,
    /// How many experiments the candidate has had.
    pub experiments: usize,
}

impl Curve<'_> {
    /// The gain by which the candidate is ranked.
    pub fn gain(&self) -> Option<Gain> {
        let gains = self.gains.iter();
        let (_, gain) = gains.min_by_key(|(speedup, _)| speedup.abs_diff(RANKING_SPEEDUP))?;
        *gain
    }

    /// A wide interval says little, so the order is by the gain that is sure. The prediction only
    /// breaks ties, as between those whose sure gain is zero.
    fn score(&self) -> f64 {
        match self.gain() {
            Some(gain) => gain.low.max(0.0) + gain.predicted / 1e3,
            None => f64::NEG_INFINITY,
        }
    }
}

/// The candidates in the order of their effect on one progress point.
pub struct Ranking<'a> {
    /// The name of the progress point.
    pub point: &'a str,
    /// Whether the point measures how long requests take, and not how often it is passed.
    pub is_latency: bool,
    /// The curve of each candidate that was tried, the best first.
    pub curves: Vec<Curve<'a>>,
    /// The candidates that have over a twentieth of the samples, and no curve.
    pub untried: Vec<&'a str>,
}

impl Ranking<'_> {
    /// Whether more experiments could change the place of the curve at `index`.
    pub fn is_open(&self, index: usize) -> bool {
        let Some(own) = self.curves[index].gain() else {
            return true;
        };
        let curves = self.curves.iter().enumerate();
        let others = curves.filter(|(other, _)| *other != index);
        let mut other_gains = others.filter_map(|(_, curve)| curve.gain());
        let is_clear =
            own.low > 0.0 && other_gains.all(|other| other.high < own.low || own.high < other.low);
        !is_clear && own.high >= NEGLIGIBLE_GAIN
    }

    /// How many of the first places are settled.
    pub fn settled(&self) -> usize {
        let first_open = (0..self.curves.len()).find(|index| self.is_open(*index));
        first_open.unwrap_or(self.curves.len())
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct ProgressPoint {
    is_latency: bool,
    name: String,
}

/// What was measured at one progress point, by the candidate's name and then by the speed-up.
type Measurements = BTreeMap<String, BTreeMap<u8, PeriodSums>>;

/// The experiments of any number of recordings, added up by the names of their candidates.
#[derive(Clone, Default)]
pub struct CausalResults {
    points: BTreeMap<ProgressPoint, Measurements>,
    /// How many samples each candidate has had.
    pub samples: BTreeMap<String, u64>,
    /// How many experiments there were for each candidate and speed-up.
    tries: BTreeMap<(String, u8), usize>,
}

impl CausalResults {
    /// Adds up the experiments of every recorder in `run`.
    pub fn of(run: &Run) -> Self {
        let mut results = Self::default();
        for log in run.parts.iter().map(|part| &part.causal) {
            for (candidate, samples) in &log.candidates {
                *results.samples.entry(candidate.name()).or_default() += samples;
            }
            for experiment in &log.experiments {
                let selection = log.candidate_of(experiment).map(Candidate::name);
                results.add(selection.as_deref().unwrap_or(SHARED_BASELINE), experiment);
            }
        }
        results
    }

    /// Adds an experiment on the candidate `selection`, which is empty for a baseline that serves all.
    pub fn add(&mut self, selection: &str, experiment: &Experiment) {
        *self
            .tries
            .entry((selection.into(), experiment.speedup))
            .or_default() += 1;
        for progress in &experiment.progress {
            let point = ProgressPoint {
                is_latency: progress.latency.is_some(),
                name: progress.name.clone(),
            };
            // By Little's law, the mean latency is the time that all requests were under way,
            // divided by their number. So it is a period like any other.
            let time = match progress.latency {
                Some(latency) => latency.waiting_ns,
                None => experiment.duration(),
            };
            let by_candidate = self.points.entry(point).or_default();
            let by_speedup = by_candidate.entry(selection.into()).or_default();
            let sums = by_speedup.entry(experiment.speedup).or_default();
            *sums = sums.plus(PeriodSums::of(time.as_f64(), progress.visits as f64));
        }
    }

    /// How many experiments have had this candidate and this speed-up.
    pub fn tries(&self, selection: &str, speedup: u8) -> usize {
        self.tries
            .get(&(selection.into(), speedup))
            .copied()
            .unwrap_or(0)
    }

    /// How many experiments there are in all.
    pub fn experiments(&self) -> usize {
        self.tries.values().sum()
    }

    /// A ranking for each progress point. Throughput comes before latency, and the most visited first.
    pub fn rankings(&self) -> Vec<Ranking<'_>> {
        let mut points = Vec::from_iter(&self.points);
        points.sort_by_cached_key(|(point, measurements)| {
            let all = measurements.values().flat_map(BTreeMap::values);
            let visits: u64 = all.map(|sums| sums.visits()).sum();
            (point.is_latency, Reverse(visits))
        });
        let mut rankings = Vec::new();
        for (point, measurements) in points {
            rankings.push(Ranking {
                point: &point.name,
                is_latency: point.is_latency,
                curves: curves(measurements),
                untried: self.untried(measurements),
            });
        }
        rankings
    }

    fn untried(&self, measurements: &Measurements) -> Vec<&str> {
        let threshold = self.samples.values().sum::<u64>() / NOTABLE_ONE_IN;
        let mut untried = Vec::new();
        for (name, samples) in &self.samples {
            if *samples > threshold && !measurements.contains_key(name) {
                untried.push(name.as_str());
            }
        }
        untried
    }
}

/// The curve of each candidate, the best first.
fn curves(measurements: &Measurements) -> Vec<Curve<'_>> {
    let baseline_of = |selection: &str| {
        let baseline = measurements
            .get(selection)
            .and_then(|by_speedup| by_speedup.get(&0));
        baseline.copied().unwrap_or_default()
    };
    let mut curves = Vec::new();
    for (selection, by_speedup) in measurements {
        if selection == SHARED_BASELINE {
            continue;
        }
        let baseline = baseline_of(selection).plus(baseline_of(SHARED_BASELINE));
        let sped_up = by_speedup.range(1..);
        curves.push(Curve {
            selection,
            gains: sped_up
                .map(|(speedup, sums)| (*speedup, sums.gain_over(baseline)))
                .collect(),
            experiments: by_speedup.values().map(|sums| sums.experiments()).sum(),
        });
    }
    curves.sort_by(|a, b| b.score().total_cmp(&a.score()));
    curves
}

#[cfg(test)]
mod tests {
    use kymo_store::{Nanos, Progress, fingerprint};

    use super::*;

    fn experiment(speedup: u8, period: u64, visits: u64) -> Experiment {
        let progress = vec![Progress {
            name: "round".into(),
            visits,
            latency: None,
        }];
        Experiment {
            speedup,
            end: Nanos(500 + period * visits),
            delay_ns: Nanos(500),
            progress,
            ..Experiment::default()
        }
    }

    #[test]
    fn intervals_hold_the_truth_nineteen_times_in_twenty() {
        let holds = |trial: &u64| {
            let mut causal = CausalResults::default();
            for index in 0..16 {
                let (speedup, period) = [(0, 1000), (50, 700)][index as usize % 2];
                causal.add(
                    "f",
                    &experiment(
                        speedup,
                        period - 100 + fingerprint(&[*trial, index, 1]) % 201,
                        3 + index % 3,
                    ),
                );
            }
            causal.rankings()[0].curves[0]
                .gain()
                .is_some_and(|gain| gain.low < 30.0 && 30.0 < gain.high)
        };
        assert!((930..990).contains(&(0..1000).filter(holds).count()));
    }

    #[test]
    fn a_place_is_settled_once_its_interval_is_clear_of_the_others() {
        let mut causal = CausalResults::default();
        let mut try_all = |noise: u64| {
            for (selection, period) in [
                ("best", 500),
                ("useless", 1000),
                ("good", 800),
                ("as good", 801),
            ] {
                causal.add(selection, &experiment(0, 1000 + noise, 10));
                causal.add(selection, &experiment(50, period + noise, 10));
            }
            let ranking = &causal.rankings()[0];
            (
                ranking.curves[0].gain().map(|gain| gain.predicted.round()),
                ranking.settled(),
                ranking.is_open(3),
            )
        };
        assert_eq!(try_all(0), (None, 0, true));
        assert_eq!(
            [try_all(5), try_all(2), try_all(3)][2],
            (Some(50.0), 1, false)
        );
    }
}
