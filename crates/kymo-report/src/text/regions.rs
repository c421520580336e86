//! The sections of the text report about *regions*, which are timed intervals such as traced calls, and about
//! coverage. Times are *compensated*: the cost of the probes that recorded them is taken out.

use std::cmp::Reverse;

use kymo_analysis::{Compensated, Coverage, Summary, coverage_by_module};
use kymo_store::{Category, NameId, ProbeCost, Run};

use super::tree::tree;
use crate::json::recording::since_start;
use crate::json::regions::{self, longest_regions, unpatched_by_label};
use crate::table::{Table, with_flags};
use crate::units::{count, duration};

/// A time is marked as an estimate if the probes are more than one part in this many of it.
const NOTABLE_PART: u64 = 10;
const ESTIMATE_MARK: &str = "~";

/// Shows a compensated time, with a mark if it is far from the measured one.
fn time(compensated: u64, measured: u64) -> String {
    let is_notable = compensated.abs_diff(measured) > measured / NOTABLE_PART;
    format!(
        "{}{}",
        if is_notable { ESTIMATE_MARK } else { "" },
        duration(compensated)
    )
}

/// Shows a number of calls. One that is partial is a lower bound.
fn calls(number: u64, is_partial: bool) -> String {
    format!("{}{}", if is_partial { "≥ " } else { "" }, count(number))
}

/// Adds the meaning of the mark to a table, if a figure in it has one.
fn with_legend(table: String, costs: &[ProbeCost]) -> String {
    let is_marked = |word: &str| {
        word.strip_prefix(ESTIMATE_MARK)
            .is_some_and(|rest| rest.starts_with(|first: char| first.is_ascii_digit()))
    };
    if !table.split(' ').any(is_marked) {
        return table;
    }
    let costs = costs.iter().map(|cost| {
        let kind = if cost.category == Category::Python {
            "Python call"
        } else {
            "call"
        };
        format!("{:.1} ns a {kind}", cost.whole_ps() as f64 / 1000.0)
    });
    let costs = Vec::from_iter(costs).join(", ");
    format!(
        "{table}  {ESTIMATE_MARK} Estimated: the probes ({costs}) were over 10% of the measured \
         time, and are taken out.\n"
    )
}

/// Whether a name is that of the region which spans a whole process. Those alone say nothing new.
fn is_root(name: NameId, run: &Run) -> bool {
    run.names[name.index()].category == Category::Process
}

/// The traced regions of all threads, as one tree.
pub fn call_tree(run: &Run, summary: &Summary) -> String {
    let measured = &summary.calls.tree;
    if measured
        .nodes
        .iter()
        .filter_map(|node| node.name)
        .all(|name| is_root(name, run))
    {
        return String::new();
    }
    let (partial, compensated) = (unpatched_by_label(run), Compensated::of(run, summary));
    let table = Table::new(
        "Call tree, all threads",
        ["total", "self", "calls"],
        "region",
    );
    let text = tree(table, &compensated.tree(summary), run, |id, node| {
        [
            time(node.total, measured.node(id).total),
            time(node.own, measured.node(id).own),
            calls(node.calls, partial.contains_key(node.text(run))),
        ]
    });
    with_legend(text, &compensated.costs)
}

/// The regions with the most time of their own.
pub fn top(run: &Run, summary: &Summary, rows: usize) -> String {
    let mut names = longest_regions(run, summary);
    if names.iter().all(|name| is_root(*name, run)) {
        return String::new();
    }
    let (partial, compensated) = (unpatched_by_label(run), Compensated::of(run, summary));
    names.sort_by_key(|name| Reverse(compensated.regions[name.index()].self_ns));
    let mut table = Table::new("Top regions", ["self", "total", "calls"], "region");
    table.first_rows(names, rows, |name| {
        let (measured, times) = (summary.totals(name), compensated.regions[name.index()]);
        let is_partial = partial.contains_key(run.text(name));
        let mut flags = String::new();
        if measured.unfinished > 0 {
            flags += " [unfinished]";
        }
        if is_partial {
            flags += " [partial]";
        }
        let figures = [
            time(times.self_ns, measured.self_ns),
            time(times.total_ns, measured.total_ns),
            calls(measured.calls, is_partial),
        ];
        (figures, with_flags(run.text(name), &flags))
    });
    with_legend(table.render(), &compensated.costs)
}

/// The regions that run often, with the spread of their durations.
pub fn repeated(run: &Run, summary: &Summary, rows: usize) -> String {
    let mut table = Table::new(
        "Repeated regions",
        ["calls", "median", "p99", "slowest", "which is"],
        "region",
    );
    table.first_rows(regions::repeated(run, summary), rows, |region| {
        let number = region
            .slowest
            .map(|number| format!("no. {number} "))
            .unwrap_or_default();
        let which = format!("{number}at {:.3} s", region.slowest_at_ns as f64 / 1e9);
        (
            [
                count(region.calls),
                duration(region.median_ns),
                duration(region.p99_ns),
                duration(region.max_ns),
                which,
            ],
            region.label.into(),
        )
    });
    table.render()
}

/// The functions that were given up to keep within `--budget`.
pub fn unpatched(run: &Run) -> String {
    let mut table = Table::new(
        "Unpatched to keep within the budget",
        ["after", "mean"],
        "function",
    );
    for function in &run.unpatched {
        table.row(
            [
                duration(since_start(function.time, run)),
                duration(function.mean_ns.0),
            ],
            run.text(function.name),
        );
    }
    table.render()
}

/// How much of each binary has run.
pub fn coverage(run: &Run, rows: usize) -> String {
    let figure = |coverage: Coverage| match coverage.total {
        0 => String::new(),
        total => format!(
            "{} of {} ({:.1}%)",
            count(coverage.hit),
            count(total),
            100.0 * coverage.share()
        ),
    };
    let mut table = Table::new("Coverage", ["functions", "blocks"], "binary");
    table.first_rows(
        Vec::from_iter(coverage_by_module(run)),
        rows,
        |(module, coverage)| {
            (
                [figure(coverage.functions), figure(coverage.blocks)],
                run.text(module).into(),
            )
        },
    );
    table.render()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_marked_only_if_the_probes_are_over_a_tenth_of_it() {
        assert_eq!(time(900, 1000), duration(900));
        assert_eq!(time(899, 1000), format!("~{}", duration(899)));
    }

    #[test]
    fn a_destructors_name_brings_no_legend() {
        assert_eq!(
            with_legend("  1 ms  ~Grid\n".into(), &[]),
            "  1 ms  ~Grid\n"
        );
        assert!(with_legend("  ~1 ms  step\n".into(), &[]).contains("Estimated"));
    }
}
