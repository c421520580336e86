//! The lists of the HTML report.

use serde_json::{Value, json};

use super::names::shortened;

/// The lists of `report --json` that are shown.
const LISTS: &str = "critical_path/legs repeated samples/functions regions kernels copies collectives waits/stacks per_thread \
    over_ranks locks gpu_counters roofline pc_samples/lines pc_samples/instructions counters processes causal progress_points gaps";
const MOST_ROWS: usize = 200;
/// Of a list inside a row, such as a stack.
const MOST_MEMBERS: usize = 8;

pub fn lists(report: &Value) -> Value {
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
    Value::from_iter(LISTS.split(' ').map(list))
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
