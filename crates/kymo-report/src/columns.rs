//! Lines up text in columns for a terminal. Every table that Kymo prints in its own style uses this.
//!
//! A line is laid out on its own, so rows can be printed as they come, and a cell that is too wide
//! pushes aside only the rest of its own line. Table libraries offer neither: they hold all rows,
//! and wrap a long cell or widen its whole column. Every cell is escaped with [`printable`], as
//! names come from the profiled program.

use crate::terminal::printable;

/// The side of its column that a cell keeps to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Align {
    /// The padding follows the text.
    Left,
    /// The padding comes before the text.
    Right,
}

/// The layout of one column.
#[derive(Clone, Copy)]
pub struct Column {
    /// How many spaces come before the column.
    margin: usize,
    /// How many characters its cells are padded to.
    width: usize,
    align: Align,
}

impl Column {
    /// A column whose cells are not padded, as the last one of a table is.
    pub const UNPADDED: Self = Self::left(0);

    /// Makes a column whose cells keep to the left, and are padded to `width` characters.
    pub const fn left(width: usize) -> Self {
        Self {
            margin: 0,
            width,
            align: Align::Left,
        }
    }

    /// Makes a column whose cells keep to the right, and are padded to `width` characters.
    pub const fn right(width: usize) -> Self {
        Self {
            align: Align::Right,
            ..Self::left(width)
        }
    }

    /// Puts `spaces` before the column.
    pub const fn after(self, spaces: usize) -> Self {
        Self {
            margin: spaces,
            ..self
        }
    }

    /// Changes the side that cells keep to.
    pub const fn aligned(self, align: Align) -> Self {
        Self { align, ..self }
    }

    /// Widens the column so that `cell` fits, but not beyond `max_width`.
    pub fn fit(&mut self, cell: &str, max_width: usize) {
        let needed = printable(cell).chars().count();
        self.width = self.width.max(needed.min(max_width));
    }

    /// Appends the margin and the padded `cell` to `line`.
    pub fn write(self, cell: &str, line: &mut String) {
        let text = printable(cell);
        let padding = self.width.saturating_sub(text.chars().count());
        let spaces = |count| std::iter::repeat_n(' ', count);
        line.extend(spaces(self.margin));
        if self.align == Align::Right {
            line.extend(spaces(padding));
        }
        line.push_str(&text);
        if self.align == Align::Left {
            line.extend(spaces(padding));
        }
    }
}

/// Lays out one row, with a cell for each of `columns`, and ends it with a newline.
pub fn line(columns: &[Column], cells: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut line = String::new();
    for (column, cell) in columns.iter().zip(cells) {
        column.write(cell.as_ref(), &mut line);
    }
    line.push('\n');
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    const COLUMNS: [Column; 3] = [
        Column::left(5),
        Column::right(4).after(1),
        Column::UNPADDED.after(2),
    ];

    #[test]
    fn cells_are_padded_on_the_side_that_they_do_not_keep_to() {
        assert_eq!(line(&COLUMNS, ["ok", "12", "end"]), "ok      12  end\n");
    }

    #[test]
    fn a_wide_cell_is_kept_whole() {
        assert_eq!(
            line(&COLUMNS, ["missing", "12", "end"]),
            "missing   12  end\n"
        );
    }

    #[test]
    fn width_counts_characters_and_not_bytes() {
        assert_eq!(line(&[Column::right(6)], ["1 µs"]), "  1 µs\n");
    }

    #[test]
    fn control_characters_are_spelled_out_before_padding() {
        assert_eq!(line(&[Column::right(6)], ["a\nb"]), "  a\\nb\n");
    }

    #[test]
    fn a_column_widens_to_its_longest_cell_up_to_a_limit() {
        let mut column = Column::right(0);
        for cell in ["abc", "a"] {
            column.fit(cell, 5);
        }
        assert_eq!(line(&[column], ["x"]), "  x\n");
        column.fit("abcdefgh", 5);
        assert_eq!(line(&[column], ["x"]), "    x\n");
    }
}
