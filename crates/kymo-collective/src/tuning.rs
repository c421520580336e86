//! Derives the sizes at which one tier (algorithm) should take over from the next, from the
//! measured times of all tiers. `kymo collective --tune` stores the result.

use serde::{Deserialize, Serialize};

use crate::operation::{Collective, Tier};
use crate::policy::{DEFAULT_RING_MIN, DEFAULT_SCATTER_MIN, Policy};

/// The sizes at which the tier changes. Each field means what it does in [`Policy`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Crossovers {
    pub ll_max: u64,
    pub threshold: u64,
    pub scatter_min: u64,
    pub ring_min: u64,
}

impl From<Crossovers> for Policy {
    fn from(crossovers: Crossovers) -> Self {
        Self {
            ll_max: Some(crossovers.ll_max),
            threshold: Some(crossovers.threshold),
            scatter_min: Some(crossovers.scatter_min),
            ring_min: Some(crossovers.ring_min),
            ..Self::default()
        }
    }
}

/// What all tiers took at one size.
pub struct TierTimes {
    pub bytes: u64,
    /// In the order of [`Collective::tiers`]. A tier that cannot do the size has infinity.
    pub seconds: Vec<f64>,
}

/// A tier for each of the sizes so far.
#[derive(Clone, Default)]
struct Assignment {
    /// The sum, over the sizes, of the chosen tier's time divided by the best tier's.
    cost: f64,
    tiers: Vec<Tier>,
}

/// The cheapest choice of a tier for each size, among those in which the tier never goes back as
/// sizes rise. That rule keeps one lucky measurement from moving a threshold.
fn cheapest_tiers(collective: Collective, times: &[TierTimes]) -> Vec<Tier> {
    // Dynamic programming: `best[n]` is the cheapest assignment that uses no tier after the nth.
    let mut best = vec![Assignment::default(); collective.tiers().len()];
    for size in times {
        let fastest = size.seconds.iter().copied().fold(f64::INFINITY, f64::min);
        for (index, tier) in collective.tiers().iter().enumerate() {
            best[index].cost += size.seconds[index] / fastest;
            best[index].tiers.push(*tier);
            if index > 0 && best[index - 1].cost <= best[index].cost {
                best[index] = best[index - 1].clone();
            }
        }
    }
    best.pop().unwrap_or_default().tiers
}

/// The crossovers that suit `times` best, whose sizes must rise.
pub fn crossovers(collective: Collective, times: &[TierTimes]) -> Crossovers {
    let chosen = cheapest_tiers(collective, times);
    let sizes_won_by = |tier: Tier| {
        let choices = times.iter().zip(&chosen);
        choices
            .filter(move |(_, winner)| **winner == tier)
            .map(|(size, _)| size.bytes)
    };
    let largest_tried = times.last().map_or(0, |size| size.bytes);
    let start_of = |tier, default_min| match sizes_won_by(tier).min() {
        Some(bytes) => bytes,
        // A tier that has won nothing is off, unless its usual sizes were not tried.
        None if default_min > largest_tried => default_min,
        None => 0,
    };
    let ll_max = sizes_won_by(Tier::Ll).max().unwrap_or(0);
    Crossovers {
        ll_max,
        threshold: sizes_won_by(Tier::Direct).max().unwrap_or(ll_max),
        scatter_min: start_of(Tier::Scatter, DEFAULT_SCATTER_MIN),
        ring_min: start_of(Tier::Ring, DEFAULT_RING_MIN),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Made-up times in which one tier is twice as fast as the others.
    fn won_by(winner: Tier, bytes: u64) -> TierTimes {
        let tiers = Collective::Broadcast.tiers().iter();
        let seconds = tiers
            .map(|tier| if *tier == winner { 1.0 } else { 2.0 })
            .collect();
        TierTimes { bytes, seconds }
    }

    #[test]
    fn a_tier_is_turned_off_only_where_it_was_tried() {
        let small = crossovers(Collective::Broadcast, &[won_by(Tier::Flat, 1 << 16)]);
        assert_eq!((small.scatter_min, small.ring_min), (2 << 20, 32 << 20));
        let large = crossovers(Collective::Broadcast, &[won_by(Tier::Flat, 32 << 20)]);
        assert_eq!((large.scatter_min, large.ring_min), (0, 0));
    }

    #[test]
    fn the_policy_then_chooses_the_fastest_but_for_a_stray_time() {
        let winners = [
            (8, Tier::Ll),
            (16, Tier::Ll),
            (32, Tier::Direct),
            (64, Tier::Direct),
            (128, Tier::Scatter),
            (256, Tier::Ring),
        ];
        let mut times = winners.map(|(bytes, winner)| won_by(winner, bytes));
        // The ring has a lucky moment at 16 bytes.
        times[1].seconds[4] = 0.9;
        let policy = Policy::from(crossovers(Collective::Broadcast, &times));
        for (bytes, winner) in winners {
            assert_eq!(policy.plan(Collective::Broadcast, bytes, 1, 2).tier, winner);
        }
    }
}
