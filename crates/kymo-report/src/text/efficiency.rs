//! The tables of the text report that say how well the ranks of a job work together.

use std::cmp::Reverse;

use kymo_analysis::{RankAnalysis, Summary};
use kymo_store::Run;

use crate::json::parallel::host_of;
use crate::place::place;
use crate::table::Table;
use crate::units::{count, duration, quantity, size};

/// How each rank spends its time, where ranks wait, and what their collectives cost.
pub fn tables(run: &Run, ranks: Option<&RankAnalysis>, rows: usize) -> String {
    let Some(ranks) = ranks else {
        return String::new();
    };
    rank_times(run, ranks, rows) + &late_calls(run, ranks, rows) + &collectives(run, ranks, rows)
}

fn rank_times(run: &Run, ranks: &RankAnalysis, rows: usize) -> String {
    let headings = ["compute", "I/O", "communication", "of it waiting"];
    let mut table = Table::new("Time of each rank", headings, "rank, the busiest first");
    let mut splits = ranks.splits.clone();
    splits.sort_by_key(|split| Reverse(split.compute_ns + split.io_ns));
    table.first_rows(splits, rows, |split| {
        let times = [
            split.compute_ns,
            split.io_ns,
            split.communication_ns,
            split.waiting_ns,
        ];
        let host = host_of(split.rank, run).unwrap_or_default();
        let name = format!("{}  {host}", split.rank);
        (times.map(duration), name.trim_end().into())
    });
    table.render()
}

fn late_calls(run: &Run, ranks: &RankAnalysis, rows: usize) -> String {
    let mut table = Table::new("Waits for late ranks", ["mean", "for"], "call");
    table.first_rows(ranks.late_calls.clone(), rows, |late| {
        let kind = if late.is_collective {
            "the last rank"
        } else {
            "a message"
        };
        let caller = late.line.map(|line| format!(" in {}", place(line, run)));
        let name = format!("{}{}", run.text(late.call), caller.unwrap_or_default());
        ([duration(late.mean_ns), kind.into()], name)
    });
    table.render()
}

fn collectives(run: &Run, ranks: &RankAnalysis, rows: usize) -> String {
    let headings = ["skew", "transfer", "calls", "bus bandwidth"];
    let mut table = Table::new("Skew and transfer", headings, "collective");
    table.first_rows(ranks.collectives.clone(), rows, |times| {
        let figures = [
            duration(times.skew_ns),
            duration(times.transfer_ns),
            count(times.calls),
            quantity(times.bus_bytes_per_second, "B/s"),
        ];
        (figures, times.name.text(run).into())
    });
    table.render()
}

/// How many messages there are of each size.
pub fn message_sizes(summary: &Summary) -> String {
    let mut table = Table::new("Message sizes", ["messages", "in all"], "size");
    for (&up_to, traffic) in summary.message_sizes() {
        let figures = [count(traffic.calls), size(traffic.bytes)];
        table.row(figures, &format!("up to {}", size(up_to)));
    }
    table.render()
}
