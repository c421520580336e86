//! The parts of the report that concern ranks, messages and locks.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use kymo_analysis::{LockWait, OpenCall, Ranks, Summary};
use kymo_store::{Basis, Category, Run, Thread, rank_list};
use serde_json::{Value, json};

use super::table::Table;
use crate::units::{count, duration, size};

/// The matrix is drawn for at most this many ranks.
const MATRIX_RANKS: usize = 8;

/// A line for the overview.
pub fn clocks(run: &Run) -> String {
    let others = || run.alignments.iter().skip(1);
    let by_wall = others().filter(|it| it.basis == Basis::WallTime).count();
    let how = match others()
        .map(|it| it.error_ns.map(u64::from))
        .collect::<Option<Vec<_>>>()
        .map(|all| all.into_iter().max())
    {
        Some(None) => return String::new(),
        Some(Some(error)) => format!("aligned to within {}", duration(error)),
        None if by_wall > 0 => {
            format!("{by_wall} of them aligned by wall time alone, with an unknown error")
        }
        None => "aligned by messages in one direction, with an unknown error".into(),
    };
    format!("  clocks: {} hosts, {how}\n", run.hosts.len())
}

fn open_calls<'a>(
    run: &'a Run,
    summary: &'a Summary,
) -> impl Iterator<Item = (&'a Thread, Option<u32>, &'a OpenCall)> {
    summary
        .runtimes
        .open_calls
        .iter()
        .map(|(id, call)| (&run.threads[id.index()], run.process_of(*id).rank, call))
}

pub fn ranks(run: &Run, summary: &Summary, rows: usize) -> String {
    let ranks = Ranks::of(run, summary);
    if ranks.all.len() < 2 {
        return String::new();
    }
    let mut spreads = Table::new(
        "Over the ranks",
        ["min", "mean", "max", "at rank"],
        "region or kernel",
    );
    spreads.first_rows(ranks.spreads(), rows, |(name, it)| {
        (
            [
                duration(it.least),
                duration(it.mean),
                duration(it.most),
                it.extremes[1].to_string(),
            ],
            run.text(name).into(),
        )
    });

    // Ranks that hang alike share a row, which leaves the odd one in sight.
    let mut groups = std::collections::BTreeMap::<_, (u64, BTreeSet<_>)>::new();
    let stuck = open_calls(run, summary).filter(|(thread, _, call)| {
        run.is_main(thread) || run.names[call.name.index()].category == Category::Mpi
    });
    for (rank, call) in stuck.filter_map(|(_, rank, call)| Some((rank?, call))) {
        let (longest, ranks) = groups.entry(run.text(call.name)).or_default();
        *longest = call.duration.max(*longest);
        ranks.insert(rank);
    }
    let mut open = Table::new("Open calls at the end", ["for up to"], "call");
    let others = Vec::from_iter(
        ranks
            .all
            .keys()
            .copied()
            .filter(|rank| groups.values().all(|(_, it)| !it.contains(rank))),
    );
    groups.iter().for_each(|(name, (longest, ranks))| {
        open.row(
            [duration(*longest)],
            &format!("{name}: {}", rank_list(ranks.iter().copied())),
        )
    });
    if !groups.is_empty() && !others.is_empty() {
        open.note(&format!("in no recorded call: {}", rank_list(others)));
    }
    spreads.render() + &open.render()
}

fn lock_waits(summary: &Summary) -> Vec<(&LockWait, &[u64; 2])> {
    let mut all = Vec::from_iter(&summary.runtimes.locks);
    all.sort_by_key(|(_, [_, time])| Reverse(*time));
    all
}

pub fn details(run: &Run, summary: &Summary, rows: usize) -> String {
    let mut moved = Table::new(
        "Calls that move or allocate data",
        ["size", "calls"],
        "call",
    );
    let mut sized = summary.ranked(run, &super::regions(run));
    sized.retain(|(name, it)| it.bytes > 0 && !Category::COLLECTIVES.contains(&name.category));
    sized.sort_by_key(|(_, it)| Reverse(it.bytes));
    moved.first_rows(sized, rows, |(name, it)| {
        ([size(it.bytes), count(it.calls)], name.text.clone())
    });

    let mut locks = Table::new(
        "Waits for locks",
        ["waited", "waits"],
        "call, object, and the thread that was in the way",
    );
    locks.first_rows(lock_waits(summary), rows, |(it, [waits, time])| {
        let holder = run
            .threads
            .iter()
            .find(|thread| (thread.process, thread.tid) == (it.process, it.holder));
        let holder = holder.map_or("unknown".into(), |thread| {
            format!("{} ({})", thread.tid, thread.name)
        });
        (
            [duration(*time), count(*waits)],
            format!("{} {:#x}, {holder}", run.text(it.call), it.address),
        )
    });
    moved.render() + &matrix(run, summary, rows) + &locks.render()
}

fn matrix(run: &Run, summary: &Summary, rows: usize) -> String {
    let messages = &summary.messages(run);
    let ranks = BTreeSet::from_iter(messages.keys().flatten().copied());
    if ranks.len() > MATRIX_RANKS {
        let (mut table, mut all) = (
            Table::new("Messages", ["size", "messages"], "ranks"),
            Vec::from_iter(messages),
        );
        all.sort_by_key(|(_, [_, bytes])| Reverse(*bytes));
        table.first_rows(all, rows, |([from, to], [number, bytes])| {
            ([size(*bytes), count(*number)], format!("{from} to {to}"))
        });
        return table.render();
    }
    let line = |head: String, cell: &dyn Fn(u32) -> String| {
        format!(
            "  {head:>9}{}\n",
            String::from_iter(ranks.iter().map(|to| format!("{:>11}", cell(*to))))
        )
    };
    let lines = ranks.iter().map(|from| {
        line(format!("rank {from}"), &|to| {
            messages
                .get(&[*from, to])
                .map_or(".".into(), |[_, bytes]| size(*bytes))
        })
    });
    if ranks.is_empty() {
        String::new()
    } else {
        format!(
            "\nMessages\n{}{}",
            line("from, to".into(), &|to| format!("rank {to}")),
            String::from_iter(lines)
        )
    }
}

/// The members that these parts add to the JSON.
pub fn members(run: &Run, summary: &Summary) -> [(&'static str, Value); 6] {
    let ranks = Ranks::of(run, summary);
    let each = ranks.all.iter().map(|(rank, [elapsed, wait])| json!({"rank": rank, "elapsed_ns": elapsed, "communication_ns": wait}));
    let spreads = ranks.spreads().into_iter().map(|(name, it)| json!({
        "name": run.plain(name), "label": run.text(name),
        "category": run.names[name.index()].category.as_str(),
        "min_ns": it.least, "mean_ns": it.mean, "max_ns": it.most, "min_rank": it.extremes[0], "max_rank": it.extremes[1],
    }));
    let messages = summary.messages(run).into_iter().map(|([from, to], [number, bytes])| json!({"from": from, "to": to, "messages": number, "bytes": bytes}));
    let locks = lock_waits(summary).into_iter().map(|(it, [waits, time])| json!({
        "pid": run.processes[it.process.index()].pid, "call": run.text(it.call), "address": format!("{:#x}", it.address),
        "holder_tid": (it.holder != 0).then_some(it.holder), "waits": waits, "total_ns": time,
    }));
    let open = open_calls(run, summary).map(|(thread, rank, call)| {
        json!({
            "rank": rank, "pid": run.processes[thread.process.index()].pid, "tid": thread.tid,
            "name": run.plain(call.name), "label": run.text(call.name), "open_ns": call.duration,
        })
    });
    let clocks = run.hosts.iter().zip(&run.alignments).map(|(host, it)| {
        let basis = match it.basis {
            Basis::Reference => "reference",
            Basis::Communication => "communication",
            Basis::WallTime => "wall_time",
        };
        json!({"host": host.name, "basis": basis, "offset_ns": it.offset_ns, "drift_ppm": it.drift * 1e6, "error_ns": it.error_ns.map(u64::from)})
    });
    [
        ("ranks", each.collect()),
        ("over_ranks", spreads.collect()),
        ("communication", messages.collect()),
        ("locks", locks.collect()),
        ("open_calls", open.collect()),
        ("clocks", clocks.collect()),
    ]
}
