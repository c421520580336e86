//! `kymo query`

use std::io::{self, BufWriter, Read, StdoutLock};
use std::path::Path;

use clap::ValueEnum;
use kymo_export::CsvText;
use kymo_export::Format;
use kymo_import::query::{self, Sink};
use kymo_report::query::{RowFormat, RowPrinter};
use kymo_store::Purpose;
use serde_json::Value;

use crate::output::{Usage, unless_closed};
use crate::reading::{self, Source};

#[derive(clap::Args)]
#[command(
    override_usage = "kymo query [OPTIONS] <RUN>... <SQL>",
    after_help = "For example: kymo query app.kymo 'SELECT name, COUNT(*) FROM regions GROUP BY name'"
)]
pub struct Arguments {
    #[command(flatten)]
    source: Source,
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

pub fn query(
    Arguments {
        mut source,
        format,
        csv,
        json,
    }: Arguments,
) -> anyhow::Result<()> {
    let sql = source.take_last_word().unwrap_or_default();
    if sql.trim_matches([' ', '\t', '\r', '\n', ';']).is_empty() {
        return Err(Usage(
            "the query is missing or empty. Try: kymo query RUN 'SELECT * FROM top'".into(),
        )
        .into());
    }
    let layout = [(csv, Layout::Csv), (json, Layout::Json)]
        .into_iter()
        .find(|it| it.0)
        .map_or(format, |it| it.1);
    let format = match layout {
        Layout::Table => RowFormat::Table,
        Layout::Csv => RowFormat::Csv {
            quote: |text| CsvText(text).to_string(),
        },
        Layout::Json => RowFormat::Json,
    };
    let mut printer = Printer(RowPrinter::new(format, BufWriter::new(io::stdout().lock())));
    let result = match source.unfiltered().filter(|it| is_database(it)) {
        Some(database) => query::run(database, &sql, &mut printer),
        None => {
            let (run, window) = source.open(Purpose::Events)?;
            let make = || {
                let folder = crate::temporary::folder("kymo-query-")?;
                let file = folder.path().join("run.db");
                std::fs::File::create(&file).map(|_| (folder, file))
            };
            let (_folder, file) = make().map_err(|error: io::Error| {
                anyhow::anyhow!("cannot make a temporary database: {error}. Set TMPDIR")
            })?;
            kymo_export::export(
                &run,
                window,
                Format::Rocpd,
                &file,
                &mut reading::progress(&run, "Loading"),
            )?;
            reading::warn_of_damage(&run);
            query::run(&file, &sql, &mut printer)
        }
    };
    unless_closed(printer.0.finish())?;
    result.map_err(anyhow::Error::msg)
}

fn is_database(path: &Path) -> bool {
    let mut start = [0; 16];
    path.is_file()
        && std::fs::File::open(path)
            .and_then(|mut it| it.read_exact(&mut start))
            .is_ok()
        && start == *b"SQLite format 3\0"
}

/// Hands the rows of each statement to a printer on stdout.
struct Printer(RowPrinter<BufWriter<StdoutLock<'static>>>);

impl Sink for Printer {
    fn columns(&mut self, names: Vec<String>) {
        self.0.start_statement(names);
    }

    fn row(&mut self, values: Vec<Value>) -> bool {
        self.0.print_row(values)
    }
}
