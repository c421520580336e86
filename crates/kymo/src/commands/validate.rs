//! `kymo validate`: checks a rocpd database, which is AMD's SQLite format, against files of rules.
//! The exit statuses are those of AMD's checker.

use std::path::PathBuf;

use anyhow::{Error, ensure};
use kymo_devices::metrics::offered_metrics;
use kymo_query::validation::{self, Rules, Verdict};
use kymo_record::Exit;
use kymo_report::terminal::{print, printable, say};

const NO_DATABASE: Exit = Exit::Status(64);
const CHECK_FAILED: Exit = Exit::Status(65);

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

/// The verdicts so far: a line for each, and how many there are of each kind.
#[derive(Default)]
struct Results {
    lines: String,
    passed: usize,
    failed: usize,
    skipped: usize,
}

impl Results {
    fn add(&mut self, verdict: Verdict, description: &str) {
        let (label, count) = match verdict {
            Verdict::Passed => ("pass", &mut self.passed),
            Verdict::Failed => ("FAIL", &mut self.failed),
            Verdict::Skipped => ("skip", &mut self.skipped),
        };
        *count += 1;
        self.lines += &format!("{label}  {}\n", printable(description));
    }
}

pub fn execute(arguments: Arguments) -> anyhow::Result<Exit> {
    let Some(database) = arguments.database else {
        say("error: no database is given. Write: kymo validate DB -r RULES...");
        return Ok(NO_DATABASE);
    };
    let mut rules = Vec::new();
    for path in &arguments.rules {
        rules.push(Rules::read(path).map_err(Error::msg)?);
    }
    ensure!(
        !rules.iter().all(Rules::is_empty),
        "there are no rules. Add a table to required_tables"
    );

    let mut results = Results::default();
    let checked = validation::check(
        &database,
        &rules,
        offered_metrics,
        &mut |verdict, description| results.add(verdict, &description),
    );
    // The verdicts from before an error are still printed.
    print(&results.lines)?;
    checked.map_err(Error::msg)?;
    let Results {
        passed,
        failed,
        skipped,
        ..
    } = results;
    print(&format!(
        "{passed} passed, {failed} failed, {skipped} skipped\n"
    ))?;
    Ok(if failed > 0 {
        CHECK_FAILED
    } else {
        Exit::SUCCESS
    })
}
