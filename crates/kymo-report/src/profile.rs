//! The parts of the terminal's report that come from samples, waits and counters.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use kymo_analysis::{CallTree, Profile};
use kymo_store::{Owner, Run};

use super::table::Table;
use super::tree::tree;
use crate::units::{count, duration, quantity};

/// What samples weigh: time, or a number of events.
fn amount(weight: u64, run: &Run) -> String {
    if run.sampling.is_clock {
        duration(weight)
    } else {
        count(weight)
    }
}

fn percent(weight: u64, tree: &CallTree) -> String {
    format!(
        "{:.1}%",
        100.0 * weight as f64 / tree.root().total.max(1) as f64
    )
}

/// A line for the overview.
pub fn totals(run: &Run, profile: &Profile) -> String {
    let all = profile.on_cpu.root();
    if all.calls == 0 {
        return String::new();
    }
    let [samples, truncated, lost] =
        [all.calls, profile.truncated, run.totals.lost_samples].map(count);
    let (weight, event) = (
        amount(all.total, run),
        crate::terminal::printable(&run.sampling.event),
    );
    format!("  samples: {samples} for {weight} of {event}, {truncated} truncated, {lost} lost\n")
}

pub fn functions(run: &Run, profile: &Profile, rows: usize) -> String {
    let mut table = Table::new(
        "Top functions on CPU",
        ["self", "share", "total"],
        "function",
    );
    let all = profile
        .functions()
        .into_iter()
        .filter(|(_, [own, _])| own.samples > 0);
    table.first_rows(all.collect(), rows, |(name, [own, total])| {
        let figures = [
            amount(own.weight, run),
            percent(own.weight, &profile.on_cpu),
            amount(total.weight, run),
        ];
        (figures, run.text(name).into())
    });
    table.render()
}

pub fn trees(run: &Run, profile: &Profile) -> String {
    let share = |weight| percent(weight, &profile.on_cpu);
    let down = Table::new("On CPU, top-down", ["total", "share", "self"], "function");
    let up = Table::new(
        "On CPU, bottom-up",
        ["self", "share"],
        "function, and its callers",
    );
    let down = tree(down, &profile.on_cpu, run, |_, it| {
        [amount(it.total, run), share(it.total), amount(it.own, run)]
    });
    down + &tree(up, &profile.on_cpu.inverted(), run, |_, it| {
        [amount(it.total, run), share(it.total)]
    })
}

pub fn lines(run: &Run, profile: &Profile, rows: usize) -> String {
    let mut table = Table::new("Hot lines", ["self", "share"], "line");
    table.first_rows(profile.lines(), rows, |((function, file, line), it)| {
        let file = kymo_store::file_name(run.text(file));
        let figures = [amount(it.weight, run), percent(it.weight, &profile.on_cpu)];
        (figures, format!("{file}:{line}  {}", run.plain(function)))
    });
    table.render()
}

/// The longest waits, each by its innermost callers.
pub fn waits(run: &Run, profile: &Profile, rows: usize) -> String {
    let mut table = Table::new("Top waits", ["blocked", "waits"], "stack, innermost first");
    table.first_rows(profile.off_cpu.stack_ends(), rows, |(id, node)| {
        let mut path = profile.off_cpu.path(id, run);
        path.reverse();
        (
            [duration(node.own), count(node.own_calls)],
            path.join(" < "),
        )
    });
    table.render()
}

pub fn wait_tree(run: &Run, profile: &Profile) -> String {
    let table = Table::new("Off CPU, top-down", ["blocked", "waits"], "function");
    let text = tree(table, &profile.off_cpu, run, |_, it| {
        [duration(it.total), count(it.calls)]
    });
    let [estimated, unknown] = [profile.waits.estimated_ns, profile.waits.unknown_ns];
    if text.is_empty() || estimated + unknown == 0 {
        return text;
    }
    let [estimated, unknown] = [estimated, unknown].map(duration);
    text + &format!(
        "  Short waits: {estimated} is shared out by sampling. A further {unknown} has no stack.\n"
    )
}

pub fn threads(run: &Run, profile: &Profile, rows: usize) -> String {
    let all = run.threads.iter().zip(&profile.threads);
    let mut all: Vec<_> = all
        .filter(|(_, it)| it.all.samples > 0 || it.state_ns != [0; 3])
        .collect();
    all.sort_by_key(|(_, it)| Reverse((it.state_ns[0], it.all)));
    let has_rows = !all.is_empty();
    let headings = ["tid", "running", "pre-empted", "blocked", "samples"];
    let mut table = Table::new("Threads", headings, "name, and top function");
    table.first_rows(all, rows, |(thread, it)| {
        let [running, preempted, blocked] = it.state_ns.map(duration);
        let top = it.functions.first().map(|(name, share)| {
            format!(
                "  {}% {}",
                share.samples * 100 / it.all.samples,
                run.text(*name)
            )
        });
        let figures = [
            thread.tid.to_string(),
            running,
            preempted,
            blocked,
            count(it.all.samples),
        ];
        let rank = run.processes[thread.process.index()]
            .rank
            .map(|rank| format!(" rank {rank}"));
        (
            figures,
            format!(
                "{}{}{}",
                thread.name,
                rank.unwrap_or_default(),
                top.unwrap_or_default()
            ),
        )
    });
    if has_rows && let throttled @ 1.. = profile.quota_throttled_ns(run) {
        let time = duration(throttled);
        table.note(&format!(
            "a CPU quota stopped their control group for {time}, which counts as pre-empted"
        ));
    }
    table.render()
}

pub fn counters(run: &Run, profile: &Profile, rows: usize) -> String {
    // For each counter, the sum of its owners' totals and the highest of their levels.
    let (mut merged, mut by_thread) = (BTreeMap::<_, [f64; 2]>::new(), Vec::new());
    for ((id, owner), it) in profile
        .counters
        .iter()
        .filter(|((_, owner), _)| !matches!(owner, Owner::Device(_)))
    {
        let [sum, most] = merged.entry(*id).or_default();
        (*sum, *most) = (*sum + it.sum, most.max(it.most));
        if let Owner::Thread(thread) = owner {
            by_thread.push((
                &run.threads[thread.index()],
                &run.counters[id.index()],
                it.sum,
            ));
        }
    }
    let mut table = Table::new("Counters", ["total", "highest"], "counter");
    for (id, [sum, most]) in merged {
        let counter = &run.counters[id.index()];
        match counter.is_total {
            true if sum == 0.0 && counter.category != "thread_hardware_counter" => {}
            true => table.row([quantity(sum, &counter.unit), String::new()], &counter.name),
            false => table.row(
                [String::new(), quantity(most, &counter.unit)],
                &counter.name,
            ),
        }
    }
    by_thread.sort_by(|a, b| b.2.total_cmp(&a.2));
    let mut threads = Table::new("CPU counters", ["tid", "total"], "counter, and thread");
    threads.first_rows(by_thread, 2 * rows, |(thread, counter, sum)| {
        (
            [thread.tid.to_string(), quantity(sum, &counter.unit)],
            format!("{}  {}", counter.name, thread.name),
        )
    });
    table.render() + &threads.render()
}
