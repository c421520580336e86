//! The report for a terminal.

use kymo_analysis::{CallTree, NodeId, Summary};
use kymo_store::{Process, Run};

use super::table::{Table, shortened};
use super::{COPIES, KERNELS, REGIONS, function_counts, gaps};
use crate::output::printable;
use crate::units::{count, duration, size};

const FULL_ROWS: usize = 15;
const BRIEF_ROWS: usize = 5;
const TREE_ROWS: usize = 40;

pub fn full(run: &Run, summary: &Summary) -> String {
    let lists = lists(run, summary, FULL_ROWS);
    [
        overview(run),
        processes(run),
        call_tree(run, summary),
        lists,
        gap_list(run, Some(summary), usize::MAX),
    ]
    .concat()
}

/// What `kymo run` ends with.
pub fn brief(run: &Run, summary: Option<&Summary>) -> String {
    let lists = summary.map(|summary| lists(run, summary, BRIEF_ROWS)).unwrap_or_default();
    ["\n".into(), overview(run), lists, gap_list(run, None, BRIEF_ROWS), "\n".into()].concat()
}

fn counted(number: usize, one: &str, many: &str) -> String {
    format!("{} {}", count(number as u64), if number == 1 { one } else { many })
}

fn status(process: &Process) -> String {
    match (process.exit_code, process.signal) {
        (Some(code), _) => format!("exit {code}"),
        (_, Some(signal)) => format!("signal {signal}"),
        _ => "end not recorded".into(),
    }
}

fn lifetime(process: &Process) -> Option<String> {
    process.end.map(|end| duration(end.saturating_sub(process.start)))
}

fn overview(run: &Run) -> String {
    let Some(command) = run.processes.first() else { return "No process was recorded.\n".into() };
    let facts = [
        Some(status(command)),
        lifetime(command),
        Some(counted(run.processes.len(), "process", "processes")),
        Some(counted(run.threads.len(), "thread", "threads")),
        Some(format!("{} events lost", count(run.totals.lost_events))),
    ];
    let facts: Vec<_> = facts.into_iter().flatten().collect();
    let mut text = format!("{}\n  {}\n", shortened(&command.command()), facts.join(", "));
    if !run.modules.is_empty() {
        let it = function_counts(run);
        let [exact, estimated, skipped] = [it.exact, it.estimated, it.skipped].map(count);
        text += &format!("  functions: {exact} exact, {estimated} estimated, {skipped} skipped\n");
    }
    if run.is_complete() {
        let [cpu, wait] = [run.totals.recorder_cpu_ns, run.totals.wait_ns].map(duration);
        text += &format!("  the recorder used {cpu} of CPU, and threads waited {wait} for it\n");
    }
    text
}

fn processes(run: &Run) -> String {
    let mut table = Table::new("Processes", ["pid", "time", "status"], "command");
    for it in run.processes.iter().take(FULL_ROWS).filter(|_| run.processes.len() > 1) {
        table
            .row([it.pid.to_string(), lifetime(it).unwrap_or_default(), status(it)], &it.command());
    }
    table.more(run.processes.len().saturating_sub(FULL_ROWS));
    table.render()
}

fn call_tree(run: &Run, summary: &Summary) -> String {
    let (nodes, children) = (&summary.tree.nodes, summary.tree.children());
    // A parent is never shorter than its child and comes first, so the longest form a tree.
    let mut longest: Vec<_> = (1..nodes.len() as NodeId).collect();
    longest.sort_by_key(|id| std::cmp::Reverse(nodes[*id as usize].total_ns));
    longest.truncate(TREE_ROWS);

    let mut table = Table::new("Call tree, all threads", ["total", "self", "calls"], "region");
    let mut pending = vec![(CallTree::ROOT, 0)];
    while let Some((id, depth)) = pending.pop() {
        let node = &nodes[id as usize];
        if id != CallTree::ROOT {
            let name = node.name.map_or("[other]", |name| &run.names[name as usize].text);
            let figures = [duration(node.total_ns), duration(node.self_ns), count(node.calls)];
            table.row(figures, &format!("{}{name}", "  ".repeat(depth - 1)));
        }
        let shown = children[id as usize].iter().filter(|child| longest.contains(child));
        pending.extend(shown.rev().map(|child| (*child, depth + 1)));
    }
    table.more(nodes.len() - 1 - longest.len());
    table.render()
}

fn lists(run: &Run, summary: &Summary, rows: usize) -> String {
    let mut ranked = summary.ranked(run, &REGIONS);
    ranked.sort_by_key(|(_, totals)| std::cmp::Reverse(totals.self_ns));
    let mut regions = Table::new("Top regions", ["self", "total", "calls"], "region");
    for (name, it) in ranked.iter().take(rows) {
        let flag = if it.unfinished > 0 { " [unfinished]" } else { "" };
        regions.row(
            [duration(it.self_ns), duration(it.total_ns), count(it.calls)],
            &(name.text.clone() + flag),
        );
    }
    regions.more(ranked.len().saturating_sub(rows));

    let ranked = summary.ranked(run, &KERNELS);
    let mut kernels = Table::new("Top kernels", ["total", "mean", "calls"], "kernel");
    for (name, it) in ranked.iter().take(rows) {
        kernels.row(
            [duration(it.total_ns), duration(it.total_ns / it.calls.max(1)), count(it.calls)],
            &name.text,
        );
    }
    kernels.more(ranked.len().saturating_sub(rows));

    let mut copies = Table::new("Copies", ["total", "size", "calls"], "kind");
    for (name, it) in summary.ranked(run, &COPIES) {
        copies.row([duration(it.total_ns), size(it.bytes), count(it.calls)], &name.text);
    }
    [regions.render(), kernels.render(), copies.render()].concat()
}

fn gap_list(run: &Run, summary: Option<&Summary>, rows: usize) -> String {
    let gaps = gaps(run, summary);
    let mut lines: Vec<_> =
        gaps.iter().take(rows).map(|gap| format!("  - {}\n", printable(gap))).collect();
    if gaps.len() > rows {
        lines.push(format!("  … and {} more\n", gaps.len() - rows));
    }
    if lines.is_empty() { String::new() } else { format!("\nGaps\n{}", lines.concat()) }
}
