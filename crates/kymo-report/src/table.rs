//! Columns of figures with a name at the end of each row, where its length disturbs nothing.

use crate::short_names::abbreviated;
use crate::terminal::printable;

/// Template names can run to pages.
const MAX_NAME: usize = 110;
/// A longer name of a function loses its namespaces and its innermost template arguments.
const EASY_NAME: usize = 72;

pub struct Table<const N: usize> {
    title: String,
    rows: Vec<([String; N], String)>,
}

impl<const N: usize> Table<N> {
    pub fn new(title: &str, headings: [&str; N], name: &str) -> Self {
        Self {
            title: printable(title),
            rows: vec![(headings.map(Into::into), name.into())],
        }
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
        let width = |column: usize| {
            self.rows
                .iter()
                .map(|(cells, _)| cells[column].chars().count())
                .max()
        };
        let widths: [_; N] = std::array::from_fn(|column| width(column).unwrap_or(0));
        let mut text = format!("\n{}\n", self.title);
        for (figures, name) in &self.rows {
            text.extend(
                figures
                    .iter()
                    .zip(widths)
                    .map(|(figure, width)| format!("  {figure:>width$}")),
            );
            text += &format!("  {name}\n");
        }
        text
    }
}

/// A name that leaves room for what follows it.
pub fn with_flags(name: &str, flags: &str) -> String {
    cut(name, MAX_NAME - flags.len()) + flags
}

pub fn shortened(name: &str) -> String {
    let frames = name.split(" < ").map(|frame| abbreviated(frame, EASY_NAME));
    printable(&cut(&Vec::from_iter(frames).join(" < "), MAX_NAME))
}

/// At most `length` characters. Labels in brackets at the end stay, as they tell namesakes apart.
fn cut(name: &str, length: usize) -> String {
    if name.chars().count() <= length {
        return name.into();
    }
    // In a stack, the last label belongs to a frame that is cut off.
    let has_label = name.ends_with(']') && !name.contains(" < ");
    let mut endings = name.match_indices(" [").map(|(start, _)| &name[start..]);
    let label = endings
        .find(|ending| has_label && ending.len() <= length / 2)
        .unwrap_or_default();
    let kept = String::from_iter(name.chars().take(length - 1 - label.chars().count()));
    format!("{kept}…{label}")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_long_name_keeps_its_label() {
        assert_eq!(
            super::cut("solve<int, long, char> [a.c]", 20),
            "solve<int, lo… [a.c]"
        );
        assert_eq!(
            super::cut("solve<int, long> < f [a.c]", 20),
            "solve<int, long> < …"
        );
        assert_eq!(super::cut("solve [a.c]", 20), "solve [a.c]");
    }
}
