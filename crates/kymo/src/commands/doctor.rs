//! `kymo doctor`: says what this machine allows Kymo to record, and how to get the rest.

use kymo_report::columns::{self, Column};
use kymo_report::terminal::print;
use serde_json::json;

/// The columns of a check's result, its name and its detail.
const COLUMNS: [Column; 3] = [
    Column::left(7),
    Column::left(13).after(2),
    Column::UNPADDED.after(2),
];

#[derive(clap::Args)]
pub struct Arguments {
    /// Print the checks as JSON
    #[arg(long)]
    json: bool,
}

pub fn execute(arguments: Arguments) -> anyhow::Result<()> {
    let mut text = String::new();
    let mut objects = Vec::new();
    for check in kymo_record::examine_machine() {
        let is_ok = check.result.is_ok();
        let (Ok(detail) | Err(detail)) = &check.result;
        let verdict = if is_ok { "ok" } else { "missing" };
        text += &columns::line(&COLUMNS, [verdict, check.name, detail]);
        objects.push(json!({"name": check.name, "ok": is_ok, "detail": detail}));
    }
    if arguments.json {
        text = format!("{:#}\n", json!({"checks": objects}));
    }
    print(&text)
}
