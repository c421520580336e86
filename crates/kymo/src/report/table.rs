//! Columns of figures with a name at the end of each row, where its length disturbs nothing.

use crate::output::printable;

/// Template names can run to pages.
const MAX_NAME: usize = 110;

pub struct Table<const N: usize> {
    title: String,
    rows: Vec<([String; N], String)>,
}

impl<const N: usize> Table<N> {
    pub fn new(title: &str, headings: [&str; N], name: &str) -> Self {
        Self { title: printable(title), rows: vec![(headings.map(Into::into), name.into())] }
    }

    pub fn row(&mut self, figures: [String; N], name: &str) {
        self.rows.push((figures, shortened(name)));
    }

    /// A row for each of the first `rows` of `all`.
    pub fn first_rows<T>(
        &mut self,
        all: Vec<T>,
        rows: usize,
        describe: impl Fn(T) -> ([String; N], String),
    ) {
        let left_out = all.len().saturating_sub(rows);
        all.into_iter()
            .take(rows)
            .map(describe)
            .for_each(|(figures, name)| self.row(figures, &name));
        self.more(left_out);
    }

    /// A last row that says how many were left out, if any were.
    pub fn more(&mut self, left_out: usize) {
        if left_out > 0 {
            self.note(&format!("… and {left_out} more"));
        }
    }

    pub fn note(&mut self, text: &str) {
        self.row(std::array::from_fn(|_| String::new()), text);
    }

    /// Nothing, if it has no rows.
    pub fn render(&self) -> String {
        if self.rows.len() == 1 {
            return String::new();
        }
        let width =
            |column: usize| self.rows.iter().map(|(it, _)| it[column].chars().count()).max();
        let widths: [_; N] = std::array::from_fn(|column| width(column).unwrap_or(0));
        let mut text = format!("\n{}\n", self.title);
        for (figures, name) in &self.rows {
            text.extend(
                figures.iter().zip(widths).map(|(figure, width)| format!("  {figure:>width$}")),
            );
            text += &format!("  {name}\n");
        }
        text
    }
}

/// A name that leaves room for what follows it.
pub fn with_flags(name: &str, flags: &str) -> String {
    match name.char_indices().nth(MAX_NAME - 1 - flags.len()).filter(|_| !flags.is_empty()) {
        Some((end, _)) => format!("{}…{flags}", &name[..end]),
        None => format!("{name}{flags}"),
    }
}

pub fn shortened(name: &str) -> String {
    match name.char_indices().nth(MAX_NAME) {
        Some((end, _)) => printable(&name[..end]) + "…",
        None => printable(name),
    }
}
