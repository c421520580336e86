//! Prints the results of the SQL statements of `kymo query`, as a table, CSV or JSON.
//!
//! A result can have millions of rows, so rows are written as they come. A table therefore takes
//! the widths of its columns from its first rows alone.

use std::io::{self, Write};

use serde_json::Value;

use crate::columns::{Align, Column};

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
    /// The table's columns. Empty until they have been measured.
    columns: Vec<Column>,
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
            columns: Vec::new(),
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
        self.columns.clear();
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
        if self.columns.is_empty() {
            self.columns = fitted_columns(&rows);
        }
        for row in rows {
            let mut line = String::new();
            for (value, column) in row.iter().zip(&self.columns) {
                let align = if value.is_number() {
                    Align::Right
                } else {
                    Align::Left
                };
                column.aligned(align).write(&plain_cell(value), &mut line);
            }
            self.write(&format!("{}\n", line.trim_end()));
        }
    }

    fn write(&mut self, text: &str) {
        if self.error.is_none() {
            self.error = self.out.write_all(text.as_bytes()).err();
        }
    }
}

/// Returns a value without quotes. NULL is an empty cell.
fn plain_cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// Returns columns that are wide enough for `rows`, with two spaces between them.
fn fitted_columns(rows: &[Vec<Value>]) -> Vec<Column> {
    let count = rows.first().map_or(0, Vec::len);
    let mut columns = Vec::new();
    for index in 0..count {
        let mut column = Column::left(0).after(if index == 0 { 0 } else { 2 });
        for row in rows {
            column.fit(&plain_cell(&row[index]), MAX_COLUMN_WIDTH);
        }
        columns.push(column);
    }
    columns
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Prints statements that are each given as a list of rows, the first with the columns' names.
    fn printed(format: RowFormat, statements: &[Value]) -> String {
        let mut out = Vec::new();
        let mut printer = RowPrinter::new(format, &mut out);
        for statement in statements {
            let (names, rows) = statement.as_array().unwrap().split_first().unwrap();
            printer.start_statement(serde_json::from_value(names.clone()).unwrap());
            for row in rows {
                assert!(printer.print_row(row.as_array().unwrap().clone()));
            }
        }
        printer.finish().unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn a_table_has_numbers_to_the_right_and_nothing_for_null() {
        let rows = json!([
            ["name", "calls"],
            ["f", 7],
            ["longer", null],
            ["\u{1b}", 1.5]
        ]);
        assert_eq!(
            printed(RowFormat::Table, &[rows]),
            "name    calls\nf           7\nlonger\n\\u{1b}    1.5\n"
        );
    }

    #[test]
    fn rows_after_the_measured_ones_do_not_widen_a_table() {
        let mut rows = vec![json!(["a", "b"]); MEASURED_ROWS];
        rows.extend([json!(["long", "b"]), json!(["a", "b"])]);
        assert!(printed(RowFormat::Table, &[rows.into()]).ends_with("a  b\nlong  b\na  b\n"));
    }

    #[test]
    fn csv_quotes_only_texts() {
        let format = RowFormat::Csv {
            quote: |text| format!("<{text}>"),
        };
        let rows = json!([["a", "b", "c"], ["x", null, 3]]);
        assert_eq!(printed(format, &[rows]), "<a>,<b>,<c>\n<x>,,3\n");
    }

    #[test]
    fn json_has_a_list_for_each_statement_and_a_key_for_each_column() {
        let statements = [json!([["n", "n"], [1, 2], [3, 4]]), json!([["empty"]])];
        assert_eq!(
            printed(RowFormat::Json, &statements),
            "[\n  {\"n\": 1, \"n:2\": 2},\n  {\"n\": 3, \"n:2\": 4}\n]\n[]\n"
        );
    }

    #[test]
    fn a_write_error_stops_the_rows_and_is_returned_at_the_end() {
        let mut room = [0; 4];
        let mut printer = RowPrinter::new(RowFormat::Json, &mut room[..]);
        printer.start_statement(vec!["name".into()]);
        assert!(!printer.print_row(vec![json!("too long")]));
        let error = printer.finish().unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::WriteZero);
    }
}
