//! Reads and writes the small pieces of text that AMD's tools use everywhere: booleans, lists,
//! choices, times, and columns.

use std::ops::RangeInclusive;

use anyhow::{Context, Result, bail};
pub use kymo_store::nearest;
use kymo_store::range_list::RangeSyntax;

/// Reads any of the ways to write on and off.
pub fn boolean(word: &str) -> Option<bool> {
    match &*word.trim().to_lowercase() {
        "on" | "true" | "yes" | "y" | "t" => Some(true),
        "off" | "false" | "no" | "n" | "f" => Some(false),
        number => number.parse::<i64>().ok().map(|number| number != 0),
    }
}

/// The items of a list, which blanks, commas or semicolons separate.
pub fn items(list: &str) -> impl Iterator<Item = &str> + Clone {
    list.split(|character: char| character.is_whitespace() || ",;".contains(character))
        .filter(|item| !item.is_empty())
}

/// Finds `word` in the list `choices`, in any case, and returns it as the list spells it.
pub fn one_of<'a>(word: &str, choices: &'a str) -> Result<&'a str> {
    items(choices)
        .find(|choice| choice.eq_ignore_ascii_case(word.trim()))
        .with_context(|| {
            format!(
                "{word:?} is not a choice. The nearest is {}",
                nearest(word, items(choices))
            )
        })
}

/// Reads a list of numbers such as `0,1,5-8`.
pub fn ids(list: &str) -> Result<Vec<RangeInclusive<u32>>> {
    let range = |item| RangeSyntax::IDS.parse_range(item).ok();
    let all = items(list).map(range).collect::<Option<_>>();
    all.with_context(|| format!("write numbers such as 0,1,5-8, not {list:?}"))
}

/// The longest time that is taken. It also stands for "no end".
pub const MAX_SECONDS: f64 = 1e9;

pub fn seconds(word: &str) -> Result<f64> {
    match word.trim().parse() {
        Ok(number) if (0.0..=MAX_SECONDS).contains(&number) => Ok(number),
        _ => bail!("write a time of 0 or more, such as 1.5, not {word:?}"),
    }
}

/// The cells of each line of a table from `tables/`, which `|` separates.
pub fn rows<const N: usize>(table: &'static str) -> impl Iterator<Item = [&'static str; N]> {
    table
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .map(|line| {
            let cells = Vec::from_iter(line.splitn(N, '|').map(str::trim));
            cells
                .try_into()
                .unwrap_or_else(|_| panic!("a table's line lacks a cell: {line}"))
        })
}

/// Joins the cells of each row by `between`, padded so that the columns line up.
pub fn aligned(rows: &[Vec<String>], between: &str) -> Vec<String> {
    let width = |column: usize| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .max()
            .unwrap_or(0)
    };
    let widths = Vec::from_iter((0..rows.first().map_or(0, Vec::len)).map(width));
    let padded =
        |(cell, width): (&String, &usize)| cell.clone() + &" ".repeat(width - cell.chars().count());
    rows.iter()
        .map(|row| Vec::from_iter(row.iter().zip(&widths).map(padded)).join(between))
        .collect()
}

/// Joins lines into a text, without blanks at their ends.
pub fn text_of(lines: impl IntoIterator<Item = String>) -> String {
    lines
        .into_iter()
        .map(|line| line.trim_end().to_owned() + "\n")
        .collect()
}

/// A function's name as AMD's tools label it: `solve [grid.c]` for `solve(int) const [grid.c]`.
pub fn without_parameters(name: &str) -> String {
    let shorten = || {
        let (head, tail) = name.rsplit_once(')')?;
        let (qualifiers, label) = tail.split_at(tail.find(" [").unwrap_or(tail.len()));
        items(qualifiers)
            .all(|word| ["const", "volatile", "&", "&&"].contains(&word))
            .then_some(())?;
        let mut depth = 1;
        let start = head.rfind(|character| {
            depth += i32::from(character == ')') - i32::from(character == '(');
            depth == 0
        })?;
        (start > 0).then(|| [&head[..start], label].concat())
    };
    shorten().unwrap_or_else(|| name.into())
}

/// The flags of the pairs whose second value is true.
pub fn flags_that_are_on(switches: &[(&str, bool)]) -> Vec<String> {
    let wanted = switches.iter().filter(|(_, is_on)| *is_on);
    wanted.map(|(flag, _)| flag.to_string()).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_parameters_go() {
        for (name, label) in [
            (
                "solve(int (*)(long), char) const [grid.c:4]",
                "solve [grid.c:4]",
            ),
            (
                "Grid::operator()(int) [loop#1]",
                "Grid::operator() [loop#1]",
            ),
            (
                "(anonymous namespace)::tidy()",
                "(anonymous namespace)::tidy",
            ),
            ("(anonymous namespace)::tidy", "(anonymous namespace)::tidy"),
            ("plain [a (copy).c]", "plain [a (copy).c]"),
        ] {
            assert_eq!(super::without_parameters(name), label);
        }
    }
}
