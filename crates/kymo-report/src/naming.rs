//! How the JSON names a function: `name` is always bare, and other keys tell namesakes apart.

use kymo_store::{Name, Run};
use serde_json::Value;

/// Adds the keys that say which function, or other region, `row` is about.
pub fn identified(mut row: Value, name: &Name, run: &Run) -> Value {
    let declaration = name.declaration;
    row["name"] = name.plain().into();
    row["label"] = name.text.as_str().into();
    row["file"] = declaration
        .and_then(|place| place.file)
        .map(|file| run.text(file))
        .into();
    row["first_line"] = declaration
        .map(|place| place.line)
        .filter(|line| *line > 0)
        .into();
    row["module"] = declaration.map(|place| run.text(place.module)).into();
    row
}
