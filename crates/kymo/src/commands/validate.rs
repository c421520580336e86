//! `kymo validate`. Its exit statuses are those of AMD's checker.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Error, ensure};
use kymo_import::validation::{self, Rules, Verdict};

use crate::output::{print, printable, say};

const NO_DATABASE: u8 = 64;
const CHECK_FAILED: u8 = 65;

#[derive(clap::Args)]
#[command(
    after_help = "Exits with 0 if all is well, 65 if a check fails, 64 without a database, and 1 for other errors."
)]
pub struct Arguments {
    /// A rocpd database. It is only read
    #[arg(value_name = "DB")]
    database: Option<PathBuf>,
    /// Files of rules, as JSON
    #[arg(short, long, alias = "validation-rules", value_name = "RULES", num_args = 1.., default_value = "default-rules.json")]
    rules: Vec<PathBuf>,
}

pub fn validate(Arguments { database, rules }: Arguments) -> anyhow::Result<ExitCode> {
    let Some(database) = database else {
        say("error: no database is given. Write: kymo validate DB -r RULES...");
        return Ok(NO_DATABASE.into());
    };
    let rules = rules
        .iter()
        .map(|path| Rules::read(path))
        .collect::<Result<Vec<_>, _>>()
        .map_err(Error::msg)?;
    ensure!(
        !rules.iter().all(Rules::is_empty),
        "there are no rules. Add a table to required_tables"
    );
    let (mut text, mut counts) = (String::new(), [0; 3]);
    let result = validation::check(
        &database,
        &rules,
        kymo_record::offered_metrics,
        &mut |verdict, words| {
            counts[verdict as usize] += 1;
            let label = match verdict {
                Verdict::Passed => "pass",
                Verdict::Failed => "FAIL",
                Verdict::Skipped => "skip",
            };
            text += &format!("{label}  {}\n", printable(&words));
        },
    );
    print(&text)?;
    result.map_err(Error::msg)?;
    let [passed, failed, skipped] = counts;
    print(&format!(
        "{passed} passed, {failed} failed, {skipped} skipped\n"
    ))?;
    Ok(if failed > 0 {
        CHECK_FAILED.into()
    } else {
        ExitCode::SUCCESS
    })
}
