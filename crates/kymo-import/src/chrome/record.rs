//! One event of a Chrome trace, as it stands in the JSON. Writers differ in the types of most
//! members, so those are kept as any JSON value.

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::cursor::text_of;
use crate::decimal;

/// An event, with the format's own names for its members.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Record {
    /// The *phase*, a letter that tells the event's kind.
    pub ph: String,
    pub name: Value,
    /// The category.
    pub cat: String,
    pub pid: Value,
    pub tid: Value,
    /// The start in microseconds, kept as text so that no digit is lost.
    pub ts: Option<Box<RawValue>>,
    /// The duration, in the same form.
    pub dur: Option<Box<RawValue>>,
    /// What the two ends of an asynchronous span have in common.
    #[serde(alias = "id2")]
    pub id: Value,
    pub args: Value,
}

/// A time in microseconds as nanoseconds, or `None` if it is negative or no number.
pub fn nanoseconds(micros: Option<&RawValue>) -> Option<u64> {
    decimal::scaled(micros?.get().trim_matches('"'), 3)
}

/// A whole number, which may be written as a string.
pub fn number(value: &Value) -> Option<u64> {
    value.as_u64().or_else(|| value.as_str()?.parse().ok())
}

/// The three sizes of a GPU kernel's grid or block, from `[1, 2, 3]` or `1x2x3`.
pub fn sizes(value: &Value) -> [u32; 3] {
    let text = text_of(value);
    let mut all = text
        .split(|character: char| !character.is_ascii_digit())
        .filter_map(|digits| digits.parse().ok());
    std::array::from_fn(|_| all.next().unwrap_or(0))
}

/// The type, the name and the text of each of the event's arguments.
pub fn arguments(record: &Record) -> Vec<[String; 3]> {
    let mut all = Vec::new();
    for (name, value) in record.args.as_object().into_iter().flatten() {
        // That id ties GPU work to its launch, and is stored as part of the event.
        if name != "correlation" {
            let type_name = if value.is_u64() { "uint64_t" } else { "string" };
            all.push([type_name.into(), name.clone(), text_of(value)]);
        }
    }
    all
}
