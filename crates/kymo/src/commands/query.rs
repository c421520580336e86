//! `kymo query`

use std::io::{self, BufWriter, Read, StdoutLock, Write};
use std::path::Path;

use clap::ValueEnum;
use kymo_formats::Format;
use kymo_formats::query::{self, CsvText, Sink};
use kymo_store::Purpose;
use serde_json::Value;

use crate::output::{Usage, printable, unless_closed};
use crate::reading::{self, Source};

/// A table's columns are as wide as so many of its first rows need.
const MEASURED_ROWS: usize = 1000;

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
    let (out, (names, waiting, widths, rows)) =
        (BufWriter::new(io::stdout().lock()), Default::default());
    let mut printer = Printer {
        layout,
        out,
        names,
        waiting,
        widths,
        rows,
        result: Ok(()),
    };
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
            kymo_formats::export(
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
    printer.end_statement();
    unless_closed(printer.result.and_then(|()| printer.out.flush()))?;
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

struct Printer {
    layout: Layout,
    out: BufWriter<StdoutLock<'static>>,
    /// Those of the statement that is under way.
    names: Option<Vec<String>>,
    /// The rows of a table whose widths are not known yet.
    waiting: Vec<Vec<Value>>,
    widths: Vec<usize>,
    rows: usize,
    result: io::Result<()>,
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => printable(text),
        _ => value.to_string(),
    }
}

impl Printer {
    fn write(&mut self, text: &str) {
        self.result = std::mem::replace(&mut self.result, Ok(()))
            .and_then(|()| self.out.write_all(text.as_bytes()));
    }

    fn write_waiting(&mut self) {
        if self.widths.is_empty() {
            let width = |column: usize| {
                self.waiting
                    .iter()
                    .map(|it| cell(&it[column]).chars().count())
                    .max()
                    .unwrap_or(0)
            };
            self.widths = (0..self.waiting.first().map_or(0, Vec::len))
                .map(width)
                .map(|it| it.min(200))
                .collect();
        }
        for row in std::mem::take(&mut self.waiting) {
            let pad = |(it, width): (&Value, &usize)| {
                if it.is_number() {
                    format!("{:>width$}", cell(it))
                } else {
                    format!("{:width$}", cell(it))
                }
            };
            self.write(&format!(
                "{}\n",
                Vec::from_iter(row.iter().zip(&self.widths).map(pad))
                    .join("  ")
                    .trim_end()
            ));
        }
    }

    fn end_statement(&mut self) {
        self.write_waiting();
        if self.names.take().is_some() && self.layout == Layout::Json {
            self.write(if self.rows == 0 { "[]\n" } else { "\n]\n" });
        }
        (self.rows, self.widths) = Default::default();
    }
}

impl Sink for Printer {
    fn columns(&mut self, mut names: Vec<String>) {
        self.end_statement();
        if self.layout != Layout::Json {
            self.row(names.iter().map(|it| Value::from(&**it)).collect());
        }
        // Two columns of one name would be one key.
        for index in 0..names.len() {
            if names[..index].contains(&names[index]) {
                names[index] += &format!(":{}", index + 1);
            }
        }
        self.names = Some(names);
    }

    fn row(&mut self, values: Vec<Value>) -> bool {
        match self.layout {
            Layout::Table => self.waiting.push(values),
            Layout::Csv => {
                let cells = values.iter().map(|it| {
                    it.as_str()
                        .map_or_else(|| cell(it), |it| CsvText(it).to_string())
                });
                self.write(&(Vec::from_iter(cells).join(",") + "\n"));
            }
            Layout::Json => {
                let members = self
                    .names
                    .iter()
                    .flatten()
                    .zip(&values)
                    .map(|(name, it)| format!("{}: {it}", Value::from(&**name)));
                self.write(&format!(
                    "{}\n  {{{}}}",
                    if self.rows == 0 { "[" } else { "," },
                    Vec::from_iter(members).join(", ")
                ));
            }
        }
        self.rows += 1;
        if self.waiting.len() >= MEASURED_ROWS {
            self.write_waiting();
        }
        self.result.is_ok()
    }
}
