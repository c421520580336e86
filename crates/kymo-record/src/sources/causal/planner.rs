//! Chooses experiments.

use kymo_analysis::CausalResults;
use kymo_store::fingerprint;

/// Only so many candidates are tried, and only those with this share of the samples in the scope.
const MAX_CANDIDATES: usize = 20;
const LEAST_SHARE: f64 = 0.01;

/// The most sampled of `all`, which have their samples.
fn worthwhile(mut all: Vec<(String, f64)>) -> Vec<(String, f64)> {
    let total: f64 = all.iter().map(|it| it.1).sum();
    all.retain(|it| it.1 > 0.0 && it.1 >= total * LEAST_SHARE);
    all.sort_by(|a, b| b.1.total_cmp(&a.1));
    all.truncate(MAX_CANDIDATES);
    all
}

/// The one whose answer is least certain. Each of `running` has the CPUs that it has lately kept busy.
pub fn next_candidate(known: &CausalResults, running: Vec<(String, f64)>) -> Option<String> {
    let rankings = known.rankings();
    let doubt = |(name, cpus): &(String, f64)| {
        // Halving some code saves at most half of the time that it runs.
        let most = 50.0 * cpus.min(1.0);
        let place = rankings
            .first()
            .and_then(|all| Some((all, all.curves.iter().position(|it| it.selection == name)?)));
        let (width, is_open) = place.map_or((None, true), |(all, index)| {
            (
                all.curves[index].gain().map(|it| it.high - it.low),
                all.is_open(index),
            )
        });
        // One more try narrows an interval less, the more there have been.
        width.map_or(most, |it| it.min(most)) * if is_open { 3.0 } else { 1.0 }
            / (1.0 + known.tries(name, 0) as f64).sqrt()
    };
    worthwhile(running)
        .into_iter()
        .max_by(|a, b| doubt(a).total_cmp(&doubt(b)))
        .map(|it| it.0)
}

/// Each speed-up once, among baselines and in any order. The machine's drift then affects all alike.
pub fn round_of(speedups: &[u8], seed: u64) -> Vec<u8> {
    let baselines = std::iter::repeat_n(0, speedups.len().isqrt().max(1));
    let mut all = Vec::from_iter((0..).zip(speedups.iter().copied().chain(baselines)));
    all.sort_by_key(|(index, _)| fingerprint(&[seed, *index, seed]));
    all.into_iter().map(|it| it.1).collect()
}

/// The selection and the speed-up for a whole run. `None` is a baseline, as one run in three is.
pub fn next_run(known: &CausalResults, speedups: &[u8]) -> Option<(String, u8)> {
    if 3 * known.tries("", 0) <= known.experiments() {
        return None;
    }
    let candidates = worthwhile(
        known
            .samples
            .iter()
            .map(|(name, it)| (name.clone(), *it as f64))
            .collect(),
    );
    let all = candidates
        .iter()
        .enumerate()
        .flat_map(|(rank, (name, _))| speedups.iter().map(move |it| (rank, name, *it)));
    // A prediction needs two runs.
    let (_, name, speedup) =
        all.min_by_key(|(rank, name, speedup)| (known.tries(name, *speedup) / 2, *rank))?;
    Some((name.clone(), speedup))
}

#[cfg(test)]
mod tests {
    use kymo_store::Nanos;
    use kymo_store::{Experiment, Progress};

    use super::*;

    #[test]
    fn experiments_go_to_the_untried_and_then_to_the_noisy() {
        let running = Vec::from(
            [("steady", 1.0), ("noisy", 0.5), ("rare", 0.001)]
                .map(|(name, cpus)| (name.to_owned(), cpus)),
        );
        let (mut known, mut chosen) = (CausalResults::default(), Vec::new());
        for round in 0..40 {
            let name = next_candidate(&known, running.clone()).unwrap();
            for speedup in round_of(&[50], round) {
                let noise = fingerprint(&[round, speedup.into(), 1])
                    % if name == "noisy" { 400 } else { 4 };
                let progress = vec![Progress {
                    name: "round".into(),
                    visits: 1,
                    latency: None,
                }];
                known.add(
                    &name,
                    &Experiment {
                        speedup,
                        end: Nanos(1000 - 4 * u64::from(speedup) + noise),
                        progress,
                        ..Experiment::default()
                    },
                );
            }
            chosen.push(name);
        }
        assert!(
            chosen[0] == "steady" && known.tries("rare", 0) == 0,
            "{chosen:?}"
        );
        assert!(
            known.tries("steady", 50) >= 2 && known.tries("noisy", 50) >= 30,
            "{chosen:?}"
        );
    }
}
