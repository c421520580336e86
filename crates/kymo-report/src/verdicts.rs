//! The table of `--simulate`: each function of a binary, whether it would be traced, and why.

use std::path::Path;

use kymo_patch::{TraceStatus, Verdict};

use crate::columns::{self, Column};
use crate::terminal::printable;

const COLUMNS: [Column; 5] = [
    Column::left(9),
    Column::right(10).after(1),
    Column::right(7).after(1),
    Column::right(12).after(1),
    Column::UNPADDED.after(2),
];
const HEADING: [&str; 5] = [
    "verdict",
    "address",
    "bytes",
    "instructions",
    "function: reason",
];

/// Renders the `verdicts` on the functions of `binary`.
pub fn text(binary: &Path, verdicts: &[Verdict]) -> String {
    let path = printable(&binary.to_string_lossy());
    let selected = verdicts
        .iter()
        .filter(|verdict| verdict.choice.is_ok())
        .count();
    let mut text = format!("{path}: {selected} of {} selected\n", verdicts.len());
    text += &columns::line(&COLUMNS, HEADING);
    text.extend(verdicts.iter().map(row));
    text
}

fn row(verdict: &Verdict) -> String {
    let (Ok(why) | Err(why)) = verdict.choice;
    let (outcome, reason) = match &verdict.status {
        None => ("excluded", why.into()),
        Some(TraceStatus::Exact) => ("exact", why.into()),
        Some(TraceStatus::Estimated(doubt)) => ("estimated", format!("{why}, but {doubt}")),
        Some(TraceStatus::Skipped(doubt)) => ("skipped", format!("{why}, but {doubt}")),
    };
    // A loop has no size.
    let (bytes, instructions) = match verdict.size {
        Some(size) => (size.bytes.to_string(), size.instructions.to_string()),
        None => Default::default(),
    };
    let address = format!("{:#x}", verdict.address);
    let function = format!("{}: {reason}", verdict.name);
    columns::line(
        &COLUMNS,
        [outcome, &address, &bytes, &instructions, &function],
    )
}
