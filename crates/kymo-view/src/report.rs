//! What the HTML report holds. Every part is bounded, so that the page stays small for any run.

use std::collections::{BTreeMap, BTreeSet};

use kymo_analysis::Summary;
use kymo_store::{Result, Run, Window};
use serde_json::{Value, json};

use crate::tracks::shortened;
use crate::{Index, flames, page};

/// The lists of `report --json` that are shown.
const LISTS: &str = "critical_path/legs repeated samples/functions regions kernels copies collectives waits/stacks per_thread \
    over_ranks locks gpu_counters roofline pc_samples/lines pc_samples/instructions counters processes causal progress_points gaps";
const MOST_ROWS: usize = 200;
/// Of a list inside a row, such as a stack.
const MOST_MEMBERS: usize = 8;
const MOST_TRACKS: usize = 48;
const MOST_COUNTERS: usize = 24;
const MOST_SLICES: usize = 40_000;
const MOST_BYTES: usize = 3 << 20;
const MATRIX_SIDE: usize = 64;

/// `heading` says what was run and found, and `report` is that of `report --json`.
/// `sources` are from [`crate::source_lines`], or empty.
pub fn report_page(
    run: &Run,
    summary: &Summary,
    index: &mut Index,
    heading: Value,
    report: &Value,
    sources: &[Value],
) -> Result<String> {
    let list = |key| {
        let all = report
            .pointer(&format!("/{key}"))
            .and_then(Value::as_array)
            .map_or(&[][..], |it| it);
        let mut rows = Vec::from_iter(all);
        // Only threads are not in order of weight already.
        rows.sort_by_key(|it| std::cmp::Reverse(it["running_ns"].as_u64()));
        let rows = rows.into_iter().take(if key == "causal" {
            4 * MOST_ROWS
        } else {
            MOST_ROWS
        });
        (
            String::from(key),
            json!({"count": all.len(), "rows": Value::from_iter(rows.map(|it| bounded(it, key == "gaps")))}),
        )
    };
    let data = json!({
        "heading": heading,
        "lists": serde_json::Map::from_iter(LISTS.split(' ').map(list)),
        "flames": flames::flames(run, summary),
        "overview": overview(run, index)?,
        "sources": sources,
        "matrix": matrix(run, summary),
    });
    Ok(page::page(&page::REPORT, &data))
}

/// Of a stack, the innermost frames stay.
fn bounded(value: &Value, is_prose: bool) -> Value {
    match value {
        Value::String(text) if !is_prose => shortened(text).into(),
        Value::Array(all) if all.first().is_some_and(Value::is_string) => all
            .iter()
            .rev()
            .take(MOST_MEMBERS)
            .map(|it| bounded(it, false))
            .collect(),
        Value::Array(all) => all.iter().take(1).map(|it| bounded(it, false)).collect(),
        Value::Object(all) => all
            .iter()
            .map(|(key, it)| (key, bounded(it, false)))
            .collect(),
        _ => value.clone(),
    }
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
            .saturating_add_signed(outline["extent"][it].as_i64().unwrap_or(0))
    });
    for columns in (0..12).rev().map(|it| 1 << it) {
        let picture = index.picture(
            run,
            &tracks,
            Window {
                from,
                to: to.saturating_add(1),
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

/// Neighbouring ranks share a row where there are many.
fn matrix(run: &Run, summary: &Summary) -> Value {
    let messages = &summary.messages(run);
    let ranks = messages
        .keys()
        .flatten()
        .max()
        .map_or(0, |it| *it as usize + 1);
    let (step, mut cells) = (
        ranks.div_ceil(MATRIX_SIDE).max(1),
        BTreeMap::<_, [u64; 2]>::new(),
    );
    for (ends, [count, bytes]) in messages {
        let sums = cells.entry(ends.map(|it| it as usize / step)).or_default();
        *sums = [
            sums[0].saturating_add(*count),
            sums[1].saturating_add(*bytes),
        ];
    }
    json!({"ranks": ranks, "step": step, "cells": Value::from_iter(cells.into_iter().map(|([from, to], [count, bytes])| json!([from, to, count, bytes])))})
}
