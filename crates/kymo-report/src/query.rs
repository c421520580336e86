//! Prints the results of the SQL statements of `kymo query`, as a table, CSV or JSON.
//!
//! A result can have millions of rows, so rows are written as they come. A table therefore takes
//! the widths of its columns from its first rows alone.

use std::io::{self, Write};

use serde_json::Value;

use crate::terminal::printable;

/// How many rows of a table are held back to find the widths of its columns.
const MEASURED_ROWS: usize = 1000;
/// The widest that a column is padded, so that one huge cell does not stretch every row.
const MAX_COLUMN_WIDTH: usize = 200;

/// How rows are printed.
#[derive(Clone, Copy)]
pub enum RowFormat {
    /// Aligned columns under their names, with numbers to the right.
    Table,
    /// Comma-separated values, with the columns' names in the first row.
    Csv {
        /// Turns a text into a cell, as the CSV exports do.
        quote: fn(&str) -> String,
    },
    /// A list of objects for each statement.
    Json,
}

/// Writes the rows of one statement after another. The first write error ends all output.
pub struct RowPrinter<W> {
    format: RowFormat,
    out: W,
    /// The JSON keys of the current statement's columns. `None` before the first statement.
    keys: Option<Vec<String>>,
    /// The rows of a table that are not written yet.
    held_rows: Vec<Vec<Value>>,
    /// The widths of the table's columns. Empty until they have been measured.
    widths: Vec<usize>,
    /// Whether the current statement has had a row.
    has_rows: bool,
    error: Option<io::Error>,
}

impl<W: Write> RowPrinter<W> {
    /// Makes a printer that writes to `out`, which should be buffered.
    pub fn new(format: RowFormat, out: W) -> Self {
        Self {
            format,
            out,
            keys: None,
            held_rows: Vec::new(),
            widths: Vec::new(),
            has_rows: false,
            error: None,
        }
    }

    /// Ends the result of the previous statement, and begins one with these columns.
    pub fn start_statement(&mut self, mut columns: Vec<String>) {
        self.end_statement();
        if !matches!(self.format, RowFormat::Json) {
            self.print_row(columns.iter().map(|name| name.as_str().into()).collect());
        }
        // Two columns of one name would be one key.
        for index in 0..columns.len() {
            if columns[..index].contains(&columns[index]) {
                columns[index] += &format!(":{}", index + 1);
            }
        }
        self.keys = Some(columns);
    }

    /// Prints a row of the current statement. Returns whether more rows can be written.
    pub fn print_row(&mut self, values: Vec<Value>) -> bool {
        match self.format {
            RowFormat::Table => self.hold_row(values),
            RowFormat::Csv { quote } => self.write_csv_row(&values, quote),
            RowFormat::Json => self.write_json_row(&values),
        }
        self.has_rows = true;
        self.error.is_none()
    }

    /// Ends the last result, and returns the first error that writing met.
    pub fn finish(mut self) -> io::Result<()> {
        self.end_statement();
        match self.error {
            Some(error) => Err(error),
            None => self.out.flush(),
        }
    }

    fn end_statement(&mut self) {
        self.write_held_rows();
        if self.keys.take().is_some() && matches!(self.format, RowFormat::Json) {
            self.write(if self.has_rows { "\n]\n" } else { "[]\n" });
        }
        self.has_rows = false;
        self.widths.clear();
    }

    fn write_csv_row(&mut self, values: &[Value], quote: fn(&str) -> String) {
        let cell = |value: &Value| match value {
            Value::String(text) => quote(text),
            other => plain_cell(other),
        };
        let cells: Vec<_> = values.iter().map(cell).collect();
        self.write(&(cells.join(",") + "\n"));
    }

    fn write_json_row(&mut self, values: &[Value]) {
        let mut members = Vec::new();
        for (key, value) in self.keys.iter().flatten().zip(values) {
            members.push(format!("{}: {value}", Value::from(key.as_str())));
        }
        let before = if self.has_rows { "," } else { "[" };
        self.write(&format!("{before}\n  {{{}}}", members.join(", ")));
    }

    fn hold_row(&mut self, values: Vec<Value>) {
        self.held_rows.push(values);
        if self.held_rows.len() >= MEASURED_ROWS {
            self.write_held_rows();
        }
    }

    fn write_held_rows(&mut self) {
        let rows = std::mem::take(&mut self.held_rows);
        if self.widths.is_empty() {
            self.widths = column_widths(&rows);
        }
        for row in rows {
            let mut cells = Vec::new();
            for (value, &width) in row.iter().zip(&self.widths) {
                let cell = plain_cell(value);
                cells.push(if value.is_number() {
                    format!("{cell:>width$}")
                } else {
                    format!("{cell:width$}")
                });
            }
            self.write(&format!("{}\n", cells.join("  ").trim_end()));
        }
    }

    fn write(&mut self, text: &str) {
        if self.error.is_none() {
            self.error = self.out.write_all(text.as_bytes()).err();
        }
    }
}

/// Returns a value as a terminal shows it. NULL is an empty cell.
fn plain_cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => printable(text),
        other => other.to_string(),
    }
}

fn column_widths(rows: &[Vec<Value>]) -> Vec<usize> {
    let mut widths = vec![0; rows.first().map_or(0, Vec::len)];
    for row in rows {
        for (width, value) in widths.iter_mut().zip(row) {
            let needed = plain_cell(value).chars().count();
            *width = needed.min(MAX_COLUMN_WIDTH).max(*width);
        }
    }
    widths
}
