//! The call tree and the list of traced regions, with times that leave out the probes' cost.

use kymo_analysis::{Compensated, Summary, Times};
use kymo_store::{Category, NameId, ProbeCost, Run};

use super::table::{Table, with_flags};
use super::tree::tree;
use super::unpatched;
use crate::units::{count, duration};

/// A time is marked as an estimate if the probes are more than one part in this many of it.
const NOTABLE_PART: u64 = 10;
const ESTIMATE: &str = "~";

/// A compensated time, with a mark if it is far from the measured one.
fn time(compensated: u64, measured: u64) -> String {
    let is_notable = compensated.abs_diff(measured) > measured / NOTABLE_PART;
    format!(
        "{}{}",
        if is_notable { ESTIMATE } else { "" },
        duration(compensated)
    )
}

/// A count that is partial is a lower bound.
fn calls(number: u64, is_partial: bool) -> String {
    format!("{}{}", if is_partial { "≥ " } else { "" }, count(number))
}

/// Adds the meaning of the mark to a table, if a figure in it has one.
fn with_legend(table: String, costs: &[ProbeCost]) -> String {
    let is_marked = |word: &str| {
        word.strip_prefix(ESTIMATE)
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
        "{table}  {ESTIMATE} Estimated: the probes ({costs}) were over 10% of the measured time, and are taken out.\n"
    )
}

pub fn call_tree(run: &Run, summary: &Summary) -> String {
    let mut names = summary.tree.nodes.iter().filter_map(|node| node.name);
    if names.all(|name| run.names[name.index()].category == Category::Process) {
        return String::new();
    }
    let (partial, measured) = (unpatched(run), &summary.tree.nodes);
    let compensated = Compensated::of(run, summary);
    let table = Table::new(
        "Call tree, all threads",
        ["total", "self", "calls"],
        "region",
    );
    let text = tree(table, &compensated.tree(summary), run, |id, node| {
        [
            time(node.total, measured[id as usize].total),
            time(node.own, measured[id as usize].own),
            calls(node.calls, partial.contains_key(node.text(run))),
        ]
    });
    with_legend(text, &compensated.costs)
}

/// The regions with the most time of their own.
pub fn top(run: &Run, summary: &Summary, rows: usize) -> String {
    let mut ranked = summary.ranked_ids(run, &super::regions(run));
    // The processes' roots alone say nothing new.
    if ranked
        .iter()
        .all(|id| run.names[id.index()].category == Category::Process)
    {
        return String::new();
    }
    let (partial, compensated) = (unpatched(run), Compensated::of(run, summary));
    ranked.sort_by_key(|id| std::cmp::Reverse(compensated.regions[id.index()].self_ns));
    let mut table = Table::new("Top regions", ["self", "total", "calls"], "region");
    table.first_rows(ranked, rows, |id: NameId| {
        let (measured, Times { total_ns, self_ns }) =
            (summary.totals[id.index()], compensated.regions[id.index()]);
        let is_partial = partial.contains_key(run.text(id));
        let unfinished = if measured.unfinished > 0 {
            " [unfinished]"
        } else {
            ""
        };
        let flags = format!("{unfinished}{}", if is_partial { " [partial]" } else { "" });
        let figures = [
            time(self_ns, measured.self_ns),
            time(total_ns, measured.total_ns),
            calls(measured.calls, is_partial),
        ];
        (figures, with_flags(run.text(id), &flags))
    });
    with_legend(table.render(), &compensated.costs)
}
