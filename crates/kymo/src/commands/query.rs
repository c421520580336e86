//! `kymo query`: answers SQL about runs, by exporting them to a temporary SQLite database in the
//! rocpd format. A file that is such a database already is asked directly.

use std::fs::File;
use std::io::{self, BufWriter, Read, StdoutLock};
use std::path::Path;

use anyhow::{Result, anyhow};
use clap::ValueEnum;
use kymo_export::{CsvText, Format, TemporaryFolder};
use kymo_query::query::{self, RowSink};
use kymo_report::query::{RowFormat, RowPrinter};
use kymo_report::reading::{progress, warn_of_damage};
use kymo_report::terminal::{Usage, unless_closed};
use kymo_store::Purpose;
use serde_json::Value;

use crate::run_input::RunInput;

/// The name of the database in its temporary folder.
const DATABASE_FILE: &str = "run.db";
/// The bytes that every SQLite database begins with.
const SQLITE_MAGIC: [u8; 16] = *b"SQLite format 3\0";

#[derive(clap::Args)]
#[command(
    override_usage = "kymo query [OPTIONS] <RUN>... <SQL>",
    after_help = "For example: kymo query app.kymo 'SELECT name, COUNT(*) FROM regions GROUP BY name'"
)]
pub struct Arguments {
    #[command(flatten)]
    input: RunInput,
    /// How to print the rows
    #[arg(long, default_value = "table")]
    format: Layout,
    /// The same as --format csv
    #[arg(long, conflicts_with_all = ["format", "json"])]
    csv: bool,
    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Layout {
    Table,
    Csv,
    /// A list of objects for each statement
    Json,
}

impl Arguments {
    fn row_format(&self) -> RowFormat {
        if self.csv || self.format == Layout::Csv {
            RowFormat::Csv {
                quote: |text| CsvText(text).to_string(),
            }
        } else if self.json || self.format == Layout::Json {
            RowFormat::Json
        } else {
            RowFormat::Table
        }
    }
}

pub fn execute(mut arguments: Arguments) -> Result<()> {
    let sql = arguments.input.take_last_word().unwrap_or_default();
    if sql.trim_matches([' ', '\t', '\r', '\n', ';']).is_empty() {
        let advice = "the query is missing or empty. Try: kymo query RUN 'SELECT * FROM top'";
        return Err(Usage(advice.into()).into());
    }
    let stdout = BufWriter::new(io::stdout().lock());
    let mut printer = Printer(RowPrinter::new(arguments.row_format(), stdout));
    let result = match arguments.input.unfiltered() {
        Some(path) if is_database(path) => query::run(path, &sql, &mut printer),
        _ => {
            let folder = load_into_database(&arguments.input)?;
            query::run(&folder.path().join(DATABASE_FILE), &sql, &mut printer)
        }
    };
    // The rows from before an error are still printed.
    unless_closed(printer.0.finish())?;
    result.map_err(anyhow::Error::msg)
}

fn is_database(path: &Path) -> bool {
    // Reading from a pipe would use its bytes up.
    if !path.is_file() {
        return false;
    }
    let mut start = [0; SQLITE_MAGIC.len()];
    let read = File::open(path).and_then(|mut file| file.read_exact(&mut start));
    read.is_ok() && start == SQLITE_MAGIC
}

/// Exports the runs, and returns the folder that holds their [`DATABASE_FILE`].
fn load_into_database(input: &RunInput) -> Result<TemporaryFolder> {
    let (run, range) = input.open(Purpose::Events)?;
    let refusal = |error| anyhow!("cannot make a temporary database: {error}. Set TMPDIR");
    let folder = TemporaryFolder::new("kymo-query-").map_err(refusal)?;
    let database = folder.path().join(DATABASE_FILE);
    File::create(&database).map_err(refusal)?;
    kymo_export::export(
        &run,
        range,
        Format::Rocpd,
        &database,
        &mut progress(&run, "Loading"),
    )?;
    warn_of_damage(&run);
    Ok(folder)
}

/// Hands the rows of each statement to a printer on stdout.
struct Printer(RowPrinter<BufWriter<StdoutLock<'static>>>);

impl RowSink for Printer {
    fn columns(&mut self, names: Vec<String>) {
        self.0.start_statement(names);
    }

    fn row(&mut self, values: Vec<Value>) -> bool {
        self.0.print_row(values)
    }
}
