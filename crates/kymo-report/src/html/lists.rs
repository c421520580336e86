//! The tables of the HTML report. They are lists from `kymo report --json`, cut to a size that keeps the page
//! small for any run.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;

use super::names::shortened;

/// The paths in the JSON of the lists that are shown.
const SHOWN: [&str; 20] = [
    "critical_path/legs",
    "repeated",
    "samples/functions",
    "regions",
    "kernels",
    "copies",
    "collectives",
    "waits/stacks",
    "per_thread",
    "over_ranks",
    "locks",
    "gpu_counters",
    "roofline",
    "pc_samples/lines",
    "pc_samples/instructions",
    "counters",
    "processes",
    "causal",
    "progress_points",
    "gaps",
];
const MAX_ROWS: usize = 200;
/// Causal predictions get more rows, as each curve of the page's chart needs several.
const MAX_PREDICTIONS: usize = 4 * MAX_ROWS;
/// The most frames that are kept of a stack.
const MAX_FRAMES: usize = 8;

/// The first rows of one list.
#[derive(Serialize)]
pub struct List {
    /// How many rows the whole list has.
    count: usize,
    rows: Vec<Value>,
}

/// The shown lists of a report's JSON, by their paths.
pub fn lists(report: &Value) -> BTreeMap<&'static str, List> {
    let mut lists = BTreeMap::new();
    for path in SHOWN {
        let found = report
            .pointer(&format!("/{path}"))
            .and_then(Value::as_array);
        let mut all = Vec::from_iter(found.into_iter().flatten());
        // Only the threads are not in order of weight already.
        all.sort_by_key(|row| Reverse(row["running_ns"].as_u64()));
        let first = all.iter().take(if path == "causal" {
            MAX_PREDICTIONS
        } else {
            MAX_ROWS
        });
        // A gap is prose, whose end holds the remedy.
        let rows = first.map(|&row| {
            if path == "gaps" {
                row.clone()
            } else {
                bounded(row)
            }
        });
        lists.insert(
            path,
            List {
                count: all.len(),
                rows: rows.collect(),
            },
        );
    }
    lists
}

/// Shortens names. A stack keeps its innermost frames, from the innermost out, and another list its first item.
fn bounded(value: &Value) -> Value {
    match value {
        Value::String(text) => shortened(text).into(),
        Value::Array(frames) if frames.first().is_some_and(Value::is_string) => {
            frames.iter().rev().take(MAX_FRAMES).map(bounded).collect()
        }
        Value::Array(items) => items.iter().take(1).map(bounded).collect(),
        Value::Object(members) => members
            .iter()
            .map(|(key, member)| (key, bounded(member)))
            .collect(),
        _ => value.clone(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_long_list_is_cut_after_sorting_and_keeps_its_count() {
        let threads = Value::from_iter((0..1000).map(|time| json!({"running_ns": time})));
        let list = &lists(&json!({"per_thread": threads}))["per_thread"];
        assert_eq!((list.count, list.rows.len()), (1000, MAX_ROWS));
        assert_eq!(list.rows[0]["running_ns"], 999);
    }

    #[test]
    fn a_deep_stack_keeps_its_innermost_frames() {
        let stack = Value::from_iter("abcdefghijk".chars().map(String::from));
        assert_eq!(
            bounded(&stack),
            json!(["k", "j", "i", "h", "g", "f", "e", "d"])
        );
    }
}
