//! The keys of `kymo report --json` that hold what the experiments of `kymo causal` predict: how much faster
//! the program would pass its *progress points* if some of its code were faster.

use kymo_analysis::{CausalResults, Ranking};
use kymo_store::Run;
use schemars::JsonSchema;
use serde::Serialize;

#[derive(Default, Serialize, JsonSchema)]
pub struct Causal {
    /// The predictions that have enough data.
    causal: Vec<Prediction>,
    progress_points: Vec<ProgressPoint>,
}

#[derive(Serialize, JsonSchema)]
struct Prediction {
    /// The function or the line that was sped up virtually.
    selection: String,
    /// By how many percent it was sped up.
    virtual_speedup: u8,
    /// By how many percent the progress point's period, or its latency, would fall.
    predicted_speedup: f64,
    /// The lower end of the 95% interval.
    low: f64,
    /// The upper end of the 95% interval.
    high: f64,
    point: String,
    /// Whether the point measures latency, and not throughput.
    latency: bool,
}

#[derive(Serialize, JsonSchema)]
struct ProgressPoint {
    name: String,
    latency: bool,
    /// Whether more experiments could not change the ranking of the code.
    settled: bool,
    verdict: String,
    /// The code that was tried too seldom for a prediction.
    too_little_data: Vec<String>,
    untried: Vec<String>,
}

impl Causal {
    pub fn of(run: &Run) -> Self {
        let mut all = Self::default();
        for ranking in CausalResults::of(run).rankings() {
            all.add_predictions(&ranking);
            let undecided = ranking.curves.iter().filter(|curve| curve.gain().is_none());
            all.progress_points.push(ProgressPoint {
                name: ranking.point.into(),
                latency: ranking.is_latency,
                settled: !ranking.curves.is_empty() && ranking.settled() == ranking.curves.len(),
                verdict: verdict(&ranking),
                too_little_data: undecided.map(|curve| curve.selection.into()).collect(),
                untried: ranking.untried.iter().map(ToString::to_string).collect(),
            });
        }
        all
    }

    fn add_predictions(&mut self, ranking: &Ranking) {
        for curve in &ranking.curves {
            for (&virtual_speedup, gain) in &curve.gains {
                let Some(gain) = gain else { continue };
                self.causal.push(Prediction {
                    selection: curve.selection.into(),
                    virtual_speedup,
                    predicted_speedup: gain.predicted,
                    low: gain.low,
                    high: gain.high,
                    point: ranking.point.into(),
                    latency: ranking.is_latency,
                });
            }
        }
    }
}

/// Says how far the ranking of the code can be trusted, and how to settle it.
pub fn verdict(ranking: &Ranking) -> String {
    let remedy = "Run for longer, or add runs with --repeat or --append";
    let places = match ranking.settled() {
        _ if ranking.curves.iter().all(|curve| curve.gain().is_none()) => {
            format!("There is too little data for a prediction. {remedy}")
        }
        all if all == ranking.curves.len() => "The ranking is settled".into(),
        0 => format!("The ranking is not settled. {remedy}"),
        1 => format!("The first place is settled, and the others are not. {remedy}"),
        some => format!("The first {some} places are settled, and the others are not. {remedy}"),
    };
    if ranking.untried.is_empty() {
        places
    } else {
        format!("{places}. Not tried: {}", ranking.untried.join(", "))
    }
}
