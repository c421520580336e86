//! Writes a timemory profile as text, as in `wall_clock.txt`: a boxed table for each metric.

use std::io::{self, Write};

use super::{Metric, TimemoryProfile};
use crate::writer::one_line;

const HEADINGS: [&str; 12] = [
    "LABEL", "COUNT", "DEPTH", "METRIC", "UNITS", "SUM", "MEAN", "MIN", "MAX", "VAR", "STDDEV",
    "% SELF",
];

pub fn write(
    profile: &TimemoryProfile,
    only: Option<&str>,
    out: &mut impl Write,
) -> io::Result<()> {
    for metric in profile.chosen(only) {
        let widen = |widths: [usize; 12], row: [String; 12]| {
            std::array::from_fn(|column| widths[column].max(row[column].chars().count()))
        };
        let mut widths = rows(profile, metric).fold(HEADINGS.map(str::len), widen);
        let title = one_line(metric.description).to_uppercase();
        // Three characters stand between two columns, and one at each side. A long title widens the
        // first.
        let inside = (widths.iter().sum::<usize>() + 3 * widths.len() - 1).max(title.len());
        widths[0] = inside + 1 - widths[1..].iter().sum::<usize>() - 3 * widths.len();
        let rule = format!("|{}|", "-".repeat(inside));
        let headings = HEADINGS
            .iter()
            .zip(widths)
            .map(|(heading, width)| format!(" {heading:^width$} |"));
        writeln!(
            out,
            "{rule}\n|{title:^inside$}|\n{rule}\n|{}\n{rule}",
            String::from_iter(headings)
        )?;
        for [label, figures @ ..] in rows(profile, metric) {
            let figures = figures
                .iter()
                .zip(&widths[1..])
                .map(|(figure, width)| format!(" {figure:>width$} |"));
            writeln!(
                out,
                "| {label:<0$} |{1}",
                widths[0],
                String::from_iter(figures)
            )?;
        }
        writeln!(out, "{rule}\n")?;
    }
    Ok(())
}

/// The cells of each row, in the order of [`HEADINGS`].
fn rows(profile: &TimemoryProfile, metric: &Metric) -> impl Iterator<Item = [String; 12]> {
    let all = (0..profile.ranks())
        .flat_map(|rank| profile.paths.depth_first(rank).map(move |row| (rank, row)));
    all.map(|(rank, (node, depth))| {
        let kymo_analysis::PathStatistics {
            inclusive,
            exclusive: own,
        } = node.stats[metric.index];
        let scale = metric.scale as f64;
        // A variance is in squared units, so it is scaled twice.
        let figures = [
            inclusive.total as f64,
            inclusive.mean(),
            inclusive.min as f64,
            inclusive.max as f64,
            inclusive.variance() / scale,
            inclusive.variance().sqrt(),
        ];
        let [sum, mean, min, max, variance, deviation] =
            figures.map(|figure| format!("{:.*}", profile.options.decimals, figure / scale));
        [
            one_line(&profile.prefix(rank, node, depth))
                .chars()
                .take(profile.options.max_label)
                .collect(),
            node.calls.to_string(),
            depth.to_string(),
            one_line(metric.name),
            metric.unit.into(),
            sum,
            mean,
            min,
            max,
            variance,
            deviation,
            format!(
                "{:.1}",
                100.0 * own.total as f64 / inclusive.total.max(1) as f64
            ),
        ]
    })
}

impl TimemoryProfile<'_> {
    /// Writes one metric, or all, as text tables.
    pub fn write_text(&self, only: Option<&str>, out: &mut impl Write) -> io::Result<()> {
        write(self, only, out)
    }
}
