//! The section of the text report that shows what the experiments of `kymo causal` predict. It has a table for
//! each progress point, with a row for each piece of code that was sped up virtually.

use std::collections::BTreeSet;

use kymo_analysis::{CausalResults, Gain, Ranking};
use kymo_store::Run;

use crate::json::causal::verdict;
use crate::table::Table;
use crate::terminal::printable;
use crate::units::count;

/// The tables, each followed by how far its ranking can be trusted.
pub fn predictions(run: &Run, rows: usize) -> String {
    let results = CausalResults::of(run);
    let mut text = String::new();
    for ranking in results.rankings() {
        text += &table(&ranking, &results, rows);
        text += &format!("  {}\n", printable(&verdict(&ranking)));
    }
    text
}

fn table(ranking: &Ranking, results: &CausalResults, rows: usize) -> String {
    let measure = if ranking.is_latency {
        "latency"
    } else {
        "period"
    };
    let title = format!(
        "Predicted fall in the {measure} of {}, by how much faster the code is made (95% \
         intervals)",
        ranking.point
    );
    let speedups = BTreeSet::from_iter(ranking.curves.iter().flat_map(|curve| curve.gains.keys()));
    let headings = side_by_side(speedups.iter().map(|speedup| format!("{speedup}% faster")));
    let mut table = Table::new(&title, [&headings, "samples", "tries"], "code");
    let all_samples = results.samples.values().sum::<u64>().max(1);
    table.first_rows(Vec::from_iter(&ranking.curves), rows, |curve| {
        let gains = speedups
            .iter()
            .map(|speedup| gain_text(curve.gains.get(speedup).copied().flatten()));
        let samples = results.samples.get(curve.selection).copied().unwrap_or(0);
        let share = format!("{:.1}%", 100.0 * samples as f64 / all_samples as f64);
        (
            [side_by_side(gains), share, count(curve.experiments as u64)],
            curve.selection.into(),
        )
    });
    table.render()
}

/// Joins the cells of all speed-ups into one, as their number varies and that of a table's columns does not.
fn side_by_side(cells: impl Iterator<Item = String>) -> String {
    cells.map(|cell| format!("{cell:>17}")).collect()
}

fn gain_text(gain: Option<Gain>) -> String {
    match gain {
        Some(Gain { predicted, low, .. }) => format!("{predicted:.1}% ±{:>4.1}", predicted - low),
        None => "too little data".into(),
    }
}
