//! Reads the JSON that `kymo` prints.

use serde_json::Value;

/// Returns the members of the list that `object` has under `key`, or none if it has no such list.
pub fn list<'a>(object: &'a Value, key: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    object[key].as_array().into_iter().flatten()
}

/// Returns a number, or zero for any other value.
pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or(0.0)
}

/// Returns a string, or an empty one for any other value.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Returns the total of the counter `name` in a report, if the report has it.
pub fn counter_total(report: &Value, name: &str) -> Option<f64> {
    let counter = list(report, "counters").find(|counter| counter["name"] == name)?;
    counter["total"].as_f64()
}
