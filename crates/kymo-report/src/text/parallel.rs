//! The sections of the text report about the ranks of a parallel job, their messages, and locks.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use kymo_analysis::{RankComparison, Route, Summary, message_matrix};
use kymo_store::{Category, Run, rank_list};

use crate::json::parallel::longest_lock_waits;
use crate::json::regions::longest_regions;
use crate::table::Table;
use crate::units::{count, duration, size};

/// Messages are drawn as a matrix for at most this many ranks, and else listed.
const MATRIX_RANKS: usize = 8;

/// How the time of each region and kernel differs between the ranks.
pub fn ranks(run: &Run, summary: &Summary, rows: usize) -> String {
    let comparison = RankComparison::of(run, summary);
    spreads("Over the ranks", "region or kernel", &comparison, run, rows)
}

/// How the sampled time of each function differs between the ranks.
pub fn sampled_functions(run: &Run, summary: &Summary, rows: usize) -> String {
    if !run.sampling.is_clock {
        return String::new();
    }
    let comparison = RankComparison::of(run, summary).of_samples(run, summary);
    spreads("Samples over the ranks", "function", &comparison, run, rows)
}

fn spreads(
    title: &str,
    subject: &str,
    comparison: &RankComparison,
    run: &Run,
    rows: usize,
) -> String {
    if comparison.ranks.len() < 2 {
        return String::new();
    }
    let mut table = Table::new(title, ["min", "mean", "max", "at rank"], subject);
    table.first_rows(comparison.spreads(), rows, |spread| {
        let figures = [
            duration(spread.min_ns),
            duration(spread.mean_ns),
            duration(spread.max_ns),
            spread.max_rank.to_string(),
        ];
        (figures, run.text(spread.name).into())
    });
    table.render()
}

/// The ranks that ended inside one call.
#[derive(Default)]
struct StuckRanks {
    longest_ns: u64,
    ranks: BTreeSet<u32>,
}

/// The calls in which ranks were at the end. Those that hang alike share a row, which leaves the odd
/// one in sight.
pub fn open_calls(run: &Run, summary: &Summary) -> String {
    let mut by_call = BTreeMap::<&str, StuckRanks>::new();
    let mut other_ranks = BTreeSet::from_iter(run.processes.iter().filter_map(|one| one.rank));
    if other_ranks.len() < 2 {
        return String::new();
    }
    for (&thread, call) in &summary.open_calls {
        // A helper thread is always inside some wait, which says nothing unless it is MPI's.
        let is_telling = run.is_main(&run.threads[thread.index()])
            || run.names[call.name.index()].category == Category::Mpi;
        if is_telling && let Some(rank) = run.process_of(thread).rank {
            let stuck = by_call.entry(run.text(call.name)).or_default();
            stuck.longest_ns = stuck.longest_ns.max(call.open_ns);
            stuck.ranks.insert(rank);
            other_ranks.remove(&rank);
        }
    }
    let mut table = Table::new("Open calls at the end", ["for up to"], "call");
    let has_rows = !by_call.is_empty();
    for (call, stuck) in by_call {
        table.row(
            [duration(stuck.longest_ns)],
            &format!("{call}: {}", rank_list(stuck.ranks)),
        );
    }
    if has_rows && !other_ranks.is_empty() {
        table.note(&format!("in no recorded call: {}", rank_list(other_ranks)));
    }
    table.render()
}

/// The calls that have a size, but for the GPU's collectives, which have their own table.
pub fn moved_data(run: &Run, summary: &Summary, rows: usize) -> String {
    let mut calls = longest_regions(run, summary);
    calls.retain(|id| {
        summary.totals(*id).bytes > 0
            && !Category::COLLECTIVES.contains(&run.names[id.index()].category)
    });
    calls.sort_by_key(|id| Reverse(summary.totals(*id).bytes));
    let mut table = Table::new(
        "Calls that move or allocate data",
        ["size", "calls"],
        "call",
    );
    table.first_rows(calls, rows, |id| {
        let totals = summary.totals(id);
        (
            [size(totals.bytes), count(totals.calls)],
            run.text(id).into(),
        )
    });
    table.render()
}

/// The bytes that each rank has sent to each other one.
pub fn messages(run: &Run, summary: &Summary, rows: usize) -> String {
    let matrix = message_matrix(run, summary);
    let ranks = BTreeSet::from_iter(matrix.keys().flat_map(|route| [route.from, route.to]));
    if ranks.is_empty() {
        return String::new();
    }
    if ranks.len() > MATRIX_RANKS {
        let mut routes = Vec::from_iter(matrix);
        routes.sort_by_key(|(_, traffic)| Reverse(traffic.bytes));
        let mut table = Table::new("Messages", ["size", "messages"], "ranks");
        table.first_rows(routes, rows, |(Route { from, to }, traffic)| {
            (
                [size(traffic.bytes), count(traffic.calls)],
                format!("{from} to {to}"),
            )
        });
        return table.render();
    }

    let line = |heading: &str, cell: &dyn Fn(u32) -> String| {
        let cells = String::from_iter(ranks.iter().map(|to| format!("{:>11}", cell(*to))));
        format!("  {heading:>9}{cells}\n")
    };
    let mut text = format!(
        "\nMessages\n{}",
        line("from, to", &|to| format!("rank {to}"))
    );
    for &from in &ranks {
        text += &line(&format!("rank {from}"), &|to| {
            matrix
                .get(&Route { from, to })
                .map_or(".".into(), |traffic| size(traffic.bytes))
        });
    }
    text
}

/// The locks that threads have waited for the longest.
pub fn locks(run: &Run, summary: &Summary, rows: usize) -> String {
    let mut table = Table::new(
        "Waits for locks",
        ["waited", "waits"],
        "call, object, and the thread that was in the way",
    );
    table.first_rows(longest_lock_waits(summary), rows, |(lock, totals)| {
        let holder = run
            .threads
            .iter()
            .find(|thread| thread.process == lock.process && thread.tid == lock.holder);
        let holder = holder.map_or("unknown".into(), |thread| {
            format!("{} ({})", thread.tid, thread.name)
        });
        (
            [duration(totals.total_ns), count(totals.waits)],
            format!("{} {:#x}, {holder}", run.text(lock.call), lock.address),
        )
    });
    table.render()
}
