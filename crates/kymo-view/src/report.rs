//! What the HTML report holds. Every part is bounded, so that the page stays small for any run.

use std::collections::BTreeSet;

use kymo_analysis::Summary;
use kymo_report::html;
use kymo_store::{Nanos, Result, Run, TimeRange};
use serde_json::{Value, json};

use crate::{Index, page};

const MOST_TRACKS: usize = 48;
const MOST_COUNTERS: usize = 24;
const MOST_SLICES: usize = 40_000;
const MOST_BYTES: usize = 3 << 20;

/// `heading` says what was run and found, and `report` is that of `report --json`.
/// `sources` are from [`html::source_lines`], or empty.
pub fn report_page(
    run: &Run,
    summary: &Summary,
    index: &mut Index,
    heading: Value,
    report: &Value,
    sources: &[html::SourceFile],
) -> Result<String> {
    let data = json!({
        "heading": heading,
        "lists": html::lists(report),
        "flames": html::flames(run, summary),
        "overview": overview(run, index)?,
        "sources": sources,
        "matrix": html::matrix(run, summary),
    });
    Ok(page::page(&page::REPORT, &data))
}

/// The busiest tracks and the first counters, as one picture.
fn overview(run: &Run, index: &mut Index) -> Result<Value> {
    let mut outline = index.outline(run);
    let all = outline["tracks"].as_array().cloned().unwrap_or_default();
    let (counters, mut others): (Vec<_>, Vec<_>) =
        (0..all.len()).partition(|it| all[*it]["counter"].is_object());
    others.sort_by_key(|it| {
        (
            all[*it]["isIdle"] == true,
            std::cmp::Reverse(all[*it]["busy"].as_f64().unwrap_or(0.0) as u64),
        )
    });
    // The machine's and the devices' come last.
    let counters = counters.into_iter().rev().take(MOST_COUNTERS);
    let chosen = BTreeSet::from_iter(others.into_iter().take(MOST_TRACKS).chain(counters));
    let number = |track: usize, key: &str| all[track][key].as_u64().unwrap_or(0) as usize;
    let tracks = Vec::from_iter(
        chosen
            .iter()
            .map(|it| (number(*it, "id"), number(*it, "foldedRows"))),
    );
    let [from, to] = [0, 1].map(|it| {
        run.start
            .time
            .0
            .saturating_add_signed(outline["extent"][it].as_i64().unwrap_or(0))
    });
    for columns in (0..12).rev().map(|it| 1 << it) {
        let picture = index.picture(
            run,
            &tracks,
            TimeRange {
                from: Nanos(from),
                to: Nanos(to.saturating_add(1)),
            },
            columns,
        )?;
        if picture
            .tracks
            .values()
            .flat_map(|it| &it.rows)
            .map(Vec::len)
            .sum::<usize>()
            <= MOST_SLICES
        {
            outline["picture"] = json!(picture);
            if outline["picture"].to_string().len() <= MOST_BYTES {
                break;
            }
        }
    }
    outline["leftOut"] = (all.len() - chosen.len()).into();
    outline["tracks"] = chosen.into_iter().map(|it| all[it].clone()).collect();
    outline["tracks"]
        .as_array_mut()
        .into_iter()
        .flatten()
        .for_each(|it| it["rows"] = it["foldedRows"].clone());
    Ok(outline)
}
