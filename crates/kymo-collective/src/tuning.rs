//! The thresholds that suit measured times best.

use serde::{Deserialize, Serialize};

use crate::policy::{RING_MIN, SCATTER_MIN};
use crate::{Collective, Settings, Tier};

/// As in [`Settings`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Crossovers {
    pub ll_max: u64,
    pub threshold: u64,
    pub scatter_min: u64,
    pub ring_min: u64,
}

impl From<Crossovers> for Settings {
    fn from(it: Crossovers) -> Self {
        let [ll_max, threshold, scatter_min, ring_min] =
            [it.ll_max, it.threshold, it.scatter_min, it.ring_min].map(Some);
        Self {
            ll_max,
            threshold,
            scatter_min,
            ring_min,
            ..Self::default()
        }
    }
}

/// `times` has rising sizes, each with the time of every tier, which is infinite where that is no choice.
/// Tiers keep their order, and the sum of the shares by which they miss the best is least.
pub fn crossovers(collective: Collective, times: &[(u64, Vec<f64>)]) -> Crossovers {
    // For each tier: the cheapest choices so far that end in it or an earlier one.
    let mut best = vec![(0.0, Vec::new()); collective.tiers().len()];
    for (size, all) in times {
        let least = all.iter().copied().fold(f64::INFINITY, f64::min);
        for (index, tier) in collective.tiers().iter().enumerate() {
            best[index].0 += all[index] / least;
            best[index].1.push((*tier, *size));
            if index > 0 && best[index - 1].0 <= best[index].0 {
                best[index] = best[index - 1].clone();
            }
        }
    }
    let choices = best.pop().unwrap_or_default().1;
    let sizes = |tier: Tier| choices.iter().filter(move |it| it.0 == tier).map(|it| it.1);
    let ll_max = sizes(Tier::Ll).max().unwrap_or(0);
    // A tier that has won nothing is off, unless its usual sizes were not tried.
    let largest = times.last().map_or(0, |it| it.0);
    let start = |tier, usual| {
        sizes(tier)
            .min()
            .unwrap_or(if usual > largest { usual } else { 0 })
    };
    Crossovers {
        ll_max,
        threshold: sizes(Tier::Direct).max().unwrap_or(ll_max),
        scatter_min: start(Tier::Scatter, SCATTER_MIN),
        ring_min: start(Tier::Ring, RING_MIN),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tier_is_turned_off_only_where_it_was_tried() {
        let starts = |size| {
            let it = crossovers(
                Collective::Broadcast,
                &[(size, vec![2.0, 2.0, 1.0, 2.0, 2.0])],
            );
            [it.scatter_min, it.ring_min]
        };
        assert_eq!(
            [1 << 16, RING_MIN].map(starts),
            [[SCATTER_MIN, RING_MIN], [0, 0]]
        );
    }

    #[test]
    fn the_policy_then_chooses_the_fastest_but_for_a_stray_time() {
        // Made-up times: each size has one fast tier, and the ring has a lucky moment at 16.
        let winners = [(8, 0), (16, 0), (32, 1), (64, 1), (128, 3), (256, 4)];
        let time = |(size, winner), tier| {
            if tier == winner {
                1.0
            } else if (size, tier) == (16, 4) {
                0.9
            } else {
                2.0
            }
        };
        let times = winners.map(|it| (it.0, Vec::from_iter((0..5).map(|tier| time(it, tier)))));
        let settings = Settings::from(crossovers(Collective::Broadcast, &times));
        for (size, winner) in winners {
            assert_eq!(
                settings.plan(Collective::Broadcast, size, 1, 2).tier,
                Collective::Broadcast.tiers()[winner]
            );
        }
    }
}
