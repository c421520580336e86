//! `kymo doctor`

use serde_json::{Value, json};

use crate::output::{print, printable};

#[derive(clap::Args)]
pub struct Arguments {
    /// Print the checks as JSON
    #[arg(long)]
    json: bool,
}

pub fn doctor(arguments: Arguments) -> anyhow::Result<()> {
    let checks = kymo_record::examine_machine().into_iter();
    let rows = checks.map(|it| {
        (
            it.name,
            it.result.is_ok(),
            it.result.unwrap_or_else(|lack| lack),
        )
    });
    if arguments.json {
        let rows =
            rows.map(|(name, is_ok, detail)| json!({"name": name, "ok": is_ok, "detail": detail}));
        return print(&format!(
            "{:#}\n",
            json!({"checks": Value::from_iter(rows)})
        ));
    }
    let line = |(name, is_ok, detail): (_, _, String)| {
        format!(
            "{:7}  {name:13}  {}\n",
            if is_ok { "ok" } else { "missing" },
            printable(&detail)
        )
    };
    print(&rows.map(line).collect::<String>())
}
