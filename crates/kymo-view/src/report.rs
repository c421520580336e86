//! Builds the HTML report of a run. Every part of it is bounded, so that the page stays small for
//! any run.

use std::collections::BTreeSet;

use kymo_analysis::Summary;
use kymo_report::html;
use kymo_store::{Nanos, Result, Run, TimeRange};
use serde_json::{Value, json};

use crate::{Index, page};

const MAX_TRACKS: usize = 48;
const MAX_COUNTERS: usize = 24;
const MAX_COLUMNS: u64 = 2048;
const MAX_SLICES: usize = 40_000;
const MAX_BYTES: usize = 3 << 20;

/// The whole page. `heading` says what was run and found, `report` is the output of `report
/// --json`, and `sources` are from [`html::source_lines`], or empty.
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

/// The report's timeline: the busiest tracks and the last counters, as one tile of the whole run.
fn overview(run: &Run, index: &mut Index) -> Result<Value> {
    let mut outline = index.outline(run);
    let all = outline["tracks"].as_array().cloned().unwrap_or_default();
    let mut chosen = choose_tracks(&all);
    let mut tracks = Vec::new();
    for track in &mut chosen {
        track["rows"] = track["foldedRows"].clone();
        let number = |key: &str| track[key].as_u64().unwrap_or(0) as usize;
        tracks.push((number("id"), number("rows")));
    }
    let time = |offset: &Value| {
        Nanos(
            run.start
                .time
                .0
                .saturating_add_signed(offset.as_i64().unwrap_or(0)),
        )
    };
    let range = TimeRange {
        from: time(&outline["extent"][0]),
        to: time(&outline["extent"][1]).saturating_add(Nanos(1)),
    };
    // The tile gets coarser until it fits.
    let mut columns = MAX_COLUMNS;
    while columns > 0 {
        let tile = index.tile(run, &tracks, range, columns)?;
        let rows = tile.tracks.values().flat_map(|drawing| &drawing.rows);
        if rows.map(Vec::len).sum::<usize>() <= MAX_SLICES {
            outline["picture"] = json!(tile);
            if outline["picture"].to_string().len() <= MAX_BYTES {
                break;
            }
        }
        columns /= 2;
    }
    outline["leftOut"] = (all.len() - chosen.len()).into();
    outline["tracks"] = chosen.into();
    Ok(outline)
}

/// The tracks of the outline that the report has room for, in their order.
fn choose_tracks(all: &[Value]) -> Vec<Value> {
    let (counters, mut others): (Vec<_>, Vec<_>) =
        (0..all.len()).partition(|position| all[*position]["counter"].is_object());
    others.sort_by_key(|position| {
        let track = &all[*position];
        let busy_ns = track["busy"].as_f64().unwrap_or(0.0) as u64;
        (track["isIdle"] == true, std::cmp::Reverse(busy_ns))
    });
    // The counters of the machine and of the GPUs come last, and are the ones to keep.
    let counters = counters.into_iter().rev().take(MAX_COUNTERS);
    let chosen = BTreeSet::from_iter(others.into_iter().take(MAX_TRACKS).chain(counters));
    chosen
        .into_iter()
        .map(|position| all[position].clone())
        .collect()
}
