//! Chooses the experiments of a causal run: which *candidate* (a function or a line) to speed up virtually
//! next, and by how much. An experiment with a speed-up of zero is a *baseline*.

use kymo_analysis::CausalResults;
use kymo_store::fingerprint;

/// The most candidates that are tried.
const MAX_CANDIDATES: usize = 20;
/// A candidate is tried only if it has this share of the samples of all candidates.
const MIN_SHARE: f64 = 0.01;
/// How much more it is worth to try a candidate whose place in the ranking is still open.
const OPEN_RANK_FACTOR: f64 = 3.0;

/// A candidate, with how much it has run.
pub struct Activity {
    pub name: String,
    pub amount: f64,
}

/// A candidate and a speed-up, in percent.
pub struct Choice {
    pub candidate: String,
    pub speedup: u8,
}

/// The candidates that are worth trying, the most active first.
fn worthwhile(mut all: Vec<Activity>) -> Vec<Activity> {
    let total: f64 = all.iter().map(|activity| activity.amount).sum();
    all.retain(|activity| activity.amount > 0.0 && activity.amount >= total * MIN_SHARE);
    all.sort_by(|a, b| b.amount.total_cmp(&a.amount));
    all.truncate(MAX_CANDIDATES);
    all
}

/// The candidate whose gain is least certain. `running` says how many CPUs each has lately kept busy.
pub fn next_candidate(known: &CausalResults, running: Vec<Activity>) -> Option<String> {
    let rankings = known.rankings();
    let doubt = |Activity { name, amount: cpus }: &Activity| {
        // Gains are in percent, for code that is made twice as fast. That saves at most half of its time.
        let mut width = 50.0 * cpus.min(1.0);
        let mut is_open = true;
        if let Some(ranking) = rankings.first()
            && let Some(index) = ranking
                .curves
                .iter()
                .position(|curve| curve.selection == name)
        {
            if let Some(gain) = ranking.curves[index].gain() {
                width = width.min(gain.high - gain.low);
            }
            is_open = ranking.is_open(index);
        }
        // An interval narrows with the square root of the tries, so one more helps less and less.
        let weight = if is_open { OPEN_RANK_FACTOR } else { 1.0 };
        width * weight / (1.0 + known.tries(name, 0) as f64).sqrt()
    };
    let most_doubtful = worthwhile(running)
        .into_iter()
        .max_by(|a, b| doubt(a).total_cmp(&doubt(b)));
    most_doubtful.map(|activity| activity.name)
}

/// Each speed-up once, shuffled among baselines, so that the machine's drift affects all alike.
pub fn round_of(speedups: &[u8], seed: u64) -> Vec<u8> {
    let baselines = std::iter::repeat_n(0, speedups.len().isqrt().max(1));
    let mut numbered = Vec::from_iter((0..).zip(speedups.iter().copied().chain(baselines)));
    numbered.sort_by_key(|(index, _)| fingerprint(&[seed, *index, seed]));
    numbered.into_iter().map(|(_, speedup)| speedup).collect()
}

/// The experiment for a whole run of the program. There is none for a baseline, which one run in three is.
pub fn next_run(known: &CausalResults, speedups: &[u8]) -> Option<Choice> {
    if 3 * known.tries("", 0) <= known.experiments() {
        return None;
    }
    let sampled = known.samples.iter().map(|(name, samples)| Activity {
        name: name.clone(),
        amount: *samples as f64,
    });
    let mut choices = Vec::new();
    for Activity { name, .. } in worthwhile(sampled.collect()) {
        choices.extend(speedups.iter().map(|&speedup| Choice {
            candidate: name.clone(),
            speedup,
        }));
    }
    // A prediction needs two runs, so tries count in pairs. Among equals, the most active candidate wins.
    choices
        .into_iter()
        .min_by_key(|choice| known.tries(&choice.candidate, choice.speedup) / 2)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_round_has_each_speedup_once_among_baselines() {
        let mut round = round_of(&[25, 50, 75, 100], 7);
        round.sort();
        assert_eq!(round, [0, 0, 25, 50, 75, 100]);
    }

    #[test]
    fn candidates_that_hardly_run_are_not_tried() {
        let amounts = [("rare", 0.5), ("warm", 20.0), ("hot", 80.0), ("idle", 0.0)];
        let all = amounts.map(|(name, amount)| Activity {
            name: name.into(),
            amount,
        });
        let names = Vec::from_iter(
            worthwhile(all.into())
                .into_iter()
                .map(|activity| activity.name),
        );
        assert_eq!(names, ["hot", "warm"]);
    }
}
