//! Predictions from causal experiments, with their confidence intervals.

use std::collections::BTreeMap;

use kymo_store::{Candidate, Experiment, Run};

/// Candidates are ranked by their gain at the speed-up that is nearest to this.
const RANKING_SPEEDUP: u8 = 50;
/// In percent. Gains that are surely below this need no order among themselves.
const NEGLIGIBLE: f64 = 5.0;
/// Student's t for 95%, from one degree of freedom on.
const T_VALUES: [f64; 10] = [12.71, 4.3, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26, 2.23];

/// By how many percent a period or a latency would fall. The bounds hold with 95% confidence.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Gain {
    pub predicted: f64,
    pub low: f64,
    pub high: f64,
}

/// What speeding up one candidate does to one progress point.
#[allow(missing_docs)]
pub struct Curve<'a> {
    pub selection: &'a str,
    /// By speed-up. `None` where there are too few experiments.
    pub gains: BTreeMap<u8, Option<Gain>>,
    pub experiments: usize,
}

impl Curve<'_> {
    /// The one that it is ranked by.
    pub fn gain(&self) -> Option<Gain> {
        *self
            .gains
            .iter()
            .min_by_key(|(speedup, _)| speedup.abs_diff(RANKING_SPEEDUP))?
            .1
    }
}

/// The curves of one progress point, the best first.
#[allow(missing_docs)]
pub struct Ranking<'a> {
    pub point: &'a str,
    pub is_latency: bool,
    pub curves: Vec<Curve<'a>>,
    /// The candidates that have a twentieth of the samples or more, and no curve.
    pub untried: Vec<&'a str>,
}

impl Ranking<'_> {
    /// Whether more experiments could change the place of the curve at `index`.
    pub fn is_open(&self, index: usize) -> bool {
        let Some(own) = self.curves[index].gain() else {
            return true;
        };
        let mut others = self
            .curves
            .iter()
            .enumerate()
            .filter(|it| it.0 != index)
            .filter_map(|it| it.1.gain());
        let is_clear = own.low > 0.0 && others.all(|it| it.high < own.low || own.high < it.low);
        !is_clear && own.high >= NEGLIGIBLE
    }

    /// How many of the first places are settled.
    pub fn settled(&self) -> usize {
        (0..self.curves.len())
            .take_while(|it| !self.is_open(*it))
            .count()
    }
}

/// The sums that a ratio of nanoseconds to visits, and its error, follow from.
#[derive(Clone, Copy, Default)]
struct Periods {
    count: f64,
    time: f64,
    visits: f64,
    /// Of time and time, time and visits, and visits and visits.
    products: [f64; 3],
}

impl Periods {
    fn of(time: f64, visits: f64) -> Self {
        Self {
            count: 1.0,
            time,
            visits,
            products: [time * time, time * visits, visits * visits],
        }
    }

    fn plus(self, more: Self) -> Self {
        let products = std::array::from_fn(|it| self.products[it] + more.products[it]);
        Self {
            count: self.count + more.count,
            time: self.time + more.time,
            visits: self.visits + more.visits,
            products,
        }
    }

    /// With its variance.
    fn period(self) -> Option<[f64; 2]> {
        let (period, [times, both, visits]) = (self.time / self.visits, self.products);
        let residuals = (times - 2.0 * period * both + period * period * visits).max(0.0);
        (self.count >= 2.0 && self.visits > 0.0).then(|| {
            [
                period,
                residuals * self.count / (self.count - 1.0) / self.visits.powi(2),
            ]
        })
    }

    fn gain_over(self, baseline: Self) -> Option<Gain> {
        let ([period, variance], [base, base_variance]) =
            (self.period()?, baseline.period().filter(|it| it[0] > 0.0)?);
        let (ratio, freedom) = (period / base, self.count.min(baseline.count) - 1.0);
        let t = T_VALUES
            .get(freedom as usize - 1)
            .copied()
            .unwrap_or(1.96 + 2.6 / freedom);
        let (predicted, margin) = (
            100.0 * (1.0 - ratio),
            100.0 * t * (variance + ratio * ratio * base_variance).sqrt() / base,
        );
        Some(Gain {
            predicted,
            low: predicted - margin,
            high: (predicted + margin).min(100.0),
        })
    }
}

/// By candidate, and by speed-up. Baselines that serve all are under the empty name.
type Table = BTreeMap<String, BTreeMap<u8, Periods>>;

/// The experiments of any number of recordings, added up by the names of their candidates.
#[derive(Clone, Default)]
pub struct CausalResults {
    /// By whether it is a latency point, and by its name.
    points: BTreeMap<(bool, String), Table>,
    /// By candidate.
    pub samples: BTreeMap<String, u64>,
    /// By candidate and speed-up.
    tries: BTreeMap<(String, u8), usize>,
}

impl CausalResults {
    /// Those of all its parts.
    pub fn of(run: &Run) -> Self {
        let mut all = Self::default();
        for trial in run.parts.iter().map(|it| &it.trial) {
            trial
                .candidates
                .iter()
                .for_each(|(it, samples)| *all.samples.entry(it.name()).or_default() += samples);
            trial.experiments.iter().for_each(|it| {
                all.add(
                    &trial
                        .candidate_of(it)
                        .map(Candidate::name)
                        .unwrap_or_default(),
                    it,
                )
            });
        }
        all
    }

    /// `selection` is empty for a baseline that serves all.
    pub fn add(&mut self, selection: &str, experiment: &Experiment) {
        *self
            .tries
            .entry((selection.into(), experiment.speedup))
            .or_default() += 1;
        for it in &experiment.progress {
            let table = self
                .points
                .entry((it.latency.is_some(), it.name.clone()))
                .or_default();
            let sums = table
                .entry(selection.into())
                .or_default()
                .entry(experiment.speedup)
                .or_default();
            *sums = sums.plus(Periods::of(
                it.latency
                    .map_or(experiment.duration().0, |it| it.waiting_ns.0) as f64,
                it.visits as f64,
            ));
        }
    }

    /// How many experiments have had this selection and speed-up.
    pub fn tries(&self, selection: &str, speedup: u8) -> usize {
        self.tries
            .get(&(selection.into(), speedup))
            .copied()
            .unwrap_or(0)
    }

    /// How many there are in all.
    pub fn experiments(&self) -> usize {
        self.tries.values().sum()
    }

    fn untried(&self, table: &Table) -> Vec<&str> {
        let least = self.samples.values().sum::<u64>() / 20;
        let notable = self
            .samples
            .iter()
            .filter(|(name, it)| **it > least && !table.contains_key(*name));
        notable.map(|it| &**it.0).collect()
    }

    /// Throughput comes before latency, and the most visited point first.
    pub fn rankings(&self) -> Vec<Ranking<'_>> {
        let visits = |table: &Table| {
            table
                .values()
                .flat_map(BTreeMap::values)
                .map(|it| it.visits as u64)
                .sum::<u64>()
        };
        let mut points = Vec::from_iter(&self.points);
        points.sort_by_cached_key(|((is_latency, _), table)| {
            (*is_latency, std::cmp::Reverse(visits(table)))
        });
        points
            .into_iter()
            .map(|((is_latency, point), table)| Ranking {
                point,
                is_latency: *is_latency,
                curves: curves(table),
                untried: self.untried(table),
            })
            .collect()
    }
}

fn curves(table: &Table) -> Vec<Curve<'_>> {
    let baseline_of = |selection: &str| {
        table
            .get(selection)
            .and_then(|it| it.get(&0))
            .copied()
            .unwrap_or_default()
    };
    let mut all = Vec::from_iter(table.iter().filter(|it| !it.0.is_empty()).map(
        |(selection, speedups)| {
            let baseline = baseline_of(selection).plus(baseline_of(""));
            let gains = speedups
                .range(1..)
                .map(|(speedup, it)| (*speedup, it.gain_over(baseline)))
                .collect();
            Curve {
                selection,
                gains,
                experiments: speedups.values().map(|it| it.count as usize).sum(),
            }
        },
    ));
    // A wide interval says little, so the order is by what is sure.
    let sure = |it: &Curve| {
        it.gain()
            .map_or(f64::NEG_INFINITY, |it| it.low.max(0.0) + it.predicted / 1e3)
    };
    all.sort_by(|a, b| sure(b).total_cmp(&sure(a)));
    all
}

#[cfg(test)]
mod tests {
    use kymo_store::Nanos;
    use kymo_store::{Progress, fingerprint};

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
                .is_some_and(|it| it.low < 30.0 && 30.0 < it.high)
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
                ranking.curves[0].gain().map(|it| it.predicted.round()),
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
