//! What causal experiments predict.

use kymo_analysis::{CausalResults, Gain, Ranking};
use kymo_store::Run;
use serde_json::{Value, json};

use super::table::Table;
use crate::terminal::printable;
use crate::units::count;

pub fn predictions(run: &Run, rows: usize) -> String {
    let causal = CausalResults::of(run);
    causal
        .rankings()
        .iter()
        .map(|it| table(it, &causal, rows) + &format!("  {}\n", printable(&verdict(it))))
        .collect()
}

fn table(ranking: &Ranking, causal: &CausalResults, rows: usize) -> String {
    let measure = if ranking.is_latency {
        "latency"
    } else {
        "period"
    };
    let title = format!(
        "Predicted fall in the {measure} of {}, by how much faster the code is made (95% intervals)",
        ranking.point
    );
    let mut speedups = Vec::from_iter(
        ranking
            .curves
            .iter()
            .flat_map(|it| it.gains.keys().copied()),
    );
    speedups.sort_unstable();
    speedups.dedup();
    let cell = |gain: Option<Gain>| {
        gain.map_or("too little data".into(), |it| {
            format!("{:.1}% ±{:>4.1}", it.predicted, it.predicted - it.low)
        })
    };
    let line = |cells: &mut dyn Iterator<Item = String>| {
        String::from_iter(cells.map(|it| format!("{it:>17}")))
    };
    let mut table = Table::new(
        &title,
        [
            &line(&mut speedups.iter().map(|it| format!("{it}% faster"))),
            "samples",
            "tries",
        ],
        "code",
    );
    let samples = causal.samples.values().sum::<u64>().max(1) as f64;
    table.first_rows(Vec::from_iter(&ranking.curves), rows, |it| {
        let gains = line(
            &mut speedups
                .iter()
                .map(|speedup| cell(it.gains.get(speedup).copied().flatten())),
        );
        let share = 100.0 * causal.samples.get(it.selection).copied().unwrap_or(0) as f64 / samples;
        (
            [gains, format!("{share:.1}%"), count(it.experiments as u64)],
            it.selection.into(),
        )
    });
    table.render()
}

pub fn verdict(ranking: &Ranking) -> String {
    let remedy = "Run for longer, or add runs with --repeat or --append";
    let places = match ranking.settled() {
        _ if ranking.curves.iter().all(|it| it.gain().is_none()) => {
            format!("There is too little data for a prediction. {remedy}")
        }
        all if all == ranking.curves.len() => "The ranking is settled".into(),
        0 => format!("The ranking is not settled. {remedy}"),
        1 => format!("The first place is settled, and the others are not. {remedy}"),
        some => format!("The first {some} places are settled, and the others are not. {remedy}"),
    };
    match &ranking.untried[..] {
        [] => places,
        names => format!("{places}. Not tried: {}", names.join(", ")),
    }
}

/// Predictions that have too little data are left out.
pub fn members(run: &Run) -> [(&'static str, Value); 2] {
    let causal = CausalResults::of(run);
    let (rankings, mut predictions) = (causal.rankings(), Vec::new());
    for ranking in &rankings {
        for curve in &ranking.curves {
            predictions.extend(curve.gains.iter().filter_map(|(speedup, gain)| {
                let Gain { predicted, low, high } = (*gain)?;
                Some(json!({
                    "selection": curve.selection, "virtual_speedup": speedup, "predicted_speedup": predicted, "low": low, "high": high,
                    "point": ranking.point, "latency": ranking.is_latency,
                }))
            }));
        }
    }
    let points = rankings.iter().map(|it| {
        let undecided = it.curves.iter().filter(|it| it.gain().is_none()).map(|it| it.selection);
        json!({
            "name": it.point, "latency": it.is_latency, "settled": it.settled() == it.curves.len() && !it.curves.is_empty(),
            "verdict": verdict(it), "too_little_data": Value::from_iter(undecided), "untried": it.untried,
        })
    });
    [
        ("causal", predictions.into()),
        ("progress_points", points.collect()),
    ]
}
