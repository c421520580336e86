//! Splits a CSV file into rows of cells, as rocprofv3 wrote it or as a spreadsheet has saved it
//! again.
//!
//! rocprofv3 does not escape the quotes inside names, and no CSV library reads such a file. So the
//! splitting is done here.

use std::io::BufRead;
use std::path::Path;

use crate::error::{ImportError, Result};
use crate::input::{self, Text};

const MAX_LINE_BYTES: usize = 1 << 20;
/// How many lines may come before the header, and how many one row may have.
const MAX_LINES: u64 = 50;
const DELIMITERS: [char; 4] = [',', ';', '\t', '|'];
/// The columns that hold the user's text, which may have bare quotes.
const TEXT_COLUMNS: [&str; 3] = ["kernel_name", "function", "instruction_comment"];

/// A file, at the start of its next row.
pub struct Rows {
    text: Text,
    /// The number of the line that was read last.
    pub line: u64,
    /// Whether the last line had its line end.
    pub is_terminated: bool,
    pub delimiter: char,
    /// The names of the columns, in lower case, with `_` between words.
    pub columns: Vec<String>,
}

/// The first cell of `text`, and what follows its delimiter. `None` if its quotes are not CSV's.
fn first_cell(text: &str, delimiter: char) -> Option<(String, Option<&str>)> {
    let Some(mut rest) = text.trim_start_matches(' ').strip_prefix('"') else {
        let (cell, rest) = text
            .split_once(delimiter)
            .map_or((text, None), |(cell, rest)| (cell, Some(rest)));
        return Some((cell.trim().into(), rest));
    };
    let mut cell = String::new();
    loop {
        let (piece, after) = rest.split_once('"')?;
        cell += piece;
        match after.strip_prefix('"') {
            Some(after) => (cell, rest) = (cell + "\"", after),
            None if after.trim_matches(' ').is_empty() => return Some((cell, None)),
            None => {
                return Some((
                    cell,
                    Some(after.trim_start_matches(' ').strip_prefix(delimiter)?),
                ));
            }
        }
    }
}

/// The first cells of `text`, up to `limit` of them, and what follows them.
fn split(text: &str, delimiter: char, limit: usize) -> Option<(Vec<String>, Option<&str>)> {
    let (mut cells, mut rest) = (Vec::new(), Some(text));
    while let Some(text) = rest.filter(|_| cells.len() < limit) {
        let cell;
        (cell, rest) = first_cell(text, delimiter)?;
        cells.push(cell);
    }
    Some((cells, rest))
}

fn column_name(cell: &str) -> String {
    cell.trim().to_lowercase().replace([' ', '-'], "_")
}

impl Rows {
    /// Opens a file, and moves past its header: the first line whose columns `recognise` knows.
    /// Returns what that gave for them.
    pub fn open<T>(
        path: &Path,
        recognise: impl Fn(&[String]) -> Option<T>,
    ) -> Result<Option<(T, Self)>> {
        let mut rows = Self {
            text: input::open(path)?,
            line: 0,
            is_terminated: true,
            delimiter: ',',
            columns: Vec::new(),
        };
        while let Some(line) = rows
            .read_line()
            .map_err(|error| error.at(rows.line))?
            .filter(|_| rows.line <= MAX_LINES)
        {
            for delimiter in DELIMITERS {
                let (cells, _) = split(&line, delimiter, usize::MAX).unwrap_or_default();
                let mut columns = Vec::from_iter(cells.iter().map(|cell| column_name(cell)));
                while columns.pop_if(|name| name.is_empty()).is_some() {}
                if let Some(known) = recognise(&columns) {
                    return Ok(Some((
                        known,
                        Self {
                            delimiter,
                            columns,
                            ..rows
                        },
                    )));
                }
            }
        }
        Ok(None)
    }

    fn read_line(&mut self) -> Result<Option<String>> {
        let mut line = Vec::new();
        self.line += 1;
        loop {
            let bytes = self.text.fill_buf()?;
            let length = bytes
                .iter()
                .position(|byte| matches!(byte, b'\n' | b'\r'))
                .unwrap_or(bytes.len());
            let ending = bytes.get(length).copied();
            if bytes.is_empty() && line.is_empty() {
                return Ok(None);
            }
            line.extend(&bytes[..length]);
            self.text.consume(length + usize::from(ending.is_some()));
            if line.len() > MAX_LINE_BYTES {
                return Err(ImportError::past_limit(format_args!(
                    "the line has over {} MiB",
                    MAX_LINE_BYTES >> 20
                )));
            }
            if ending == Some(b'\r') && self.text.fill_buf()?.first() == Some(&b'\n') {
                self.text.consume(1);
            }
            if ending.is_some() || length == 0 {
                self.is_terminated = ending.is_some();
                // Lines above the header are passed over, so their encoding does not matter.
                if self.columns.is_empty() {
                    return Ok(Some(String::from_utf8_lossy(&line).into()));
                }
                return String::from_utf8(line).map(Some).map_err(|_| {
                    ImportError::new("it is not UTF-8 text. Save the file as UTF-8").at(self.line)
                });
            }
        }
    }

    /// The next row, with a cell for each column. Blank lines, comments, totals and repeats of the
    /// header are passed over.
    pub fn next(&mut self) -> Result<Option<Vec<String>>> {
        while let Some(line) = self.read_line()? {
            let is_blank = line.chars().all(|character| {
                character.is_whitespace() || [self.delimiter, '"', '\u{1a}'].contains(&character)
            });
            if is_blank || line.starts_with('#') && self.cells(&line).is_none() {
                continue;
            }
            let first_line = self.line;
            let cells = self.whole_row(line).map_err(|error| error.at(first_line))?;
            let is_header = cells
                .iter()
                .zip(&self.columns)
                .all(|(cell, name)| column_name(cell) == *name);
            if !is_header && !self.is_total(&cells) {
                return Ok(Some(cells));
            }
        }
        Ok(None)
    }

    /// Whether the row is a sum that someone has added in a spreadsheet.
    fn is_total(&self, cells: &[String]) -> bool {
        let label = cells
            .iter()
            .zip(&self.columns)
            .find(|(cell, _)| !cell.is_empty());
        label.is_some_and(|(cell, column)| {
            !TEXT_COLUMNS.contains(&&**column)
                && ["total", "grand_total", "sum"].contains(&&*column_name(cell))
        })
    }

    /// The cells of the row that begins with the line `text`. A text in quotes may go on in the
    /// next lines.
    fn whole_row(&mut self, mut text: String) -> Result<Vec<String>> {
        let found = split(&text, self.delimiter, usize::MAX).map(|(cells, _)| cells.len());
        let wanted = self.columns.len();
        for _ in 0..MAX_LINES {
            if let Some(cells) = self.cells(&text) {
                return Ok(cells);
            }
            let is_open = text.matches('"').count() % 2 == 1;
            match self
                .read_line()?
                .filter(|_| is_open && text.len() < MAX_LINE_BYTES)
            {
                Some(more) => text = text + "\n" + &more,
                None => break,
            }
        }
        Err(ImportError::damaged(match found {
            Some(found) if found > wanted => {
                format!("the row has {found} cells, and the header {wanted}")
            }
            Some(found) => {
                format!("the row is cut: it has {found} cell(s), and the header {wanted}")
            }
            None => "the row is cut, or its quotes do not pair".into(),
        }))
    }

    fn cells(&self, text: &str) -> Option<Vec<String>> {
        let (wanted, delimiter) = (self.columns.len(), self.delimiter);
        let is_padding = |rest: &str| {
            rest.chars()
                .all(|character| [delimiter, ' ', '"'].contains(&character))
        };
        match split(text, delimiter, wanted) {
            Some((cells, rest)) if rest.is_none_or(is_padding) => {
                (cells.len() == wanted).then_some(cells)
            }
            _ => self.cells_around_text(text),
        }
    }

    /// Splits a row whose text has bare quotes. The other cells are counted from both ends, and the
    /// text is what remains.
    fn cells_around_text(&self, row: &str) -> Option<Vec<String>> {
        let wanted = self.columns.len();
        let place = self
            .columns
            .iter()
            .position(|name| TEXT_COLUMNS.contains(&name.as_str()))?;
        let (mut cells, rest) = split(row, self.delimiter, place)?;
        let mut after = Vec::from_iter(rest?.rsplitn(wanted - place, self.delimiter));
        let text = after.pop()?.strip_prefix('"')?.strip_suffix('"')?;
        cells.push(text.into());
        cells.extend(
            after
                .iter()
                .rev()
                .map(|cell| cell.trim().trim_matches('"').to_owned()),
        );
        (cells.len() == wanted && !text.contains('\n')).then_some(cells)
    }
}
