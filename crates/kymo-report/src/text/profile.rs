//! The sections of the text report that come from stack samples, from threads' waits and from counters.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use kymo_analysis::{Diagnosis, Profile, Summary, ThreadTotals};
use kymo_store::{CounterId, Owner, Run, ThreadId, file_name};

use super::tree::tree;
use crate::table::Table;
use crate::terminal::printable;
use crate::units::{count, duration, quantity};

/// Shows the weight of samples, which is a time or a number of events.
fn amount(weight: u64, run: &Run) -> String {
    if run.sampling.is_clock {
        duration(weight)
    } else {
        count(weight)
    }
}

/// Shows the weight of samples as a share of all.
fn share(weight: u64, profile: &Profile) -> String {
    format!(
        "{:.1}%",
        100.0 * weight as f64 / profile.on_cpu.root().total.max(1) as f64
    )
}

/// The line about samples at the top of a report, if there are any.
pub fn totals(run: &Run, profile: &Profile) -> Option<String> {
    let all = profile.on_cpu.root();
    let [samples, truncated, lost] =
        [all.calls, profile.truncated, run.totals.lost_samples].map(count);
    let (weight, event) = (amount(all.total, run), printable(&run.sampling.event));
    (all.calls > 0).then(|| {
        format!("samples: {samples} for {weight} of {event}, {truncated} truncated, {lost} lost")
    })
}

/// The functions with the most samples of their own.
pub fn functions(run: &Run, profile: &Profile, rows: usize) -> String {
    let mut functions = profile.functions();
    functions.retain(|sampled| sampled.own.count > 0);
    let mut table = Table::new(
        "Top functions on CPU",
        ["self", "share", "total"],
        "function",
    );
    table.first_rows(functions, rows, |sampled| {
        let figures = [
            amount(sampled.own.weight, run),
            share(sampled.own.weight, profile),
            amount(sampled.total.weight, run),
        ];
        (figures, run.text(sampled.function).into())
    });
    table.render()
}

/// The sampled stacks as two trees: from the outermost functions, and from the innermost.
pub fn trees(run: &Run, profile: &Profile) -> String {
    let top_down = Table::new("On CPU, top-down", ["total", "share", "self"], "function");
    let top_down = tree(top_down, &profile.on_cpu, run, |_, node| {
        [
            amount(node.total, run),
            share(node.total, profile),
            amount(node.own, run),
        ]
    });
    let bottom_up = Table::new(
        "On CPU, bottom-up",
        ["self", "share"],
        "function, and its callers",
    );
    let bottom_up = tree(bottom_up, &profile.on_cpu.inverted(), run, |_, node| {
        [amount(node.total, run), share(node.total, profile)]
    });
    top_down + &bottom_up
}

/// The binaries and Python packages with the most samples of their own.
pub fn libraries(run: &Run, summary: &Summary, rows: usize) -> String {
    let mut table = Table::new("Libraries", ["self", "share"], "binary or package");
    table.first_rows(summary.libraries(run), rows, |(name, samples)| {
        let weight = samples.weight;
        (
            [amount(weight, run), share(weight, &summary.profile)],
            name.into(),
        )
    });
    table.render()
}

/// The most sampled lines of the user's own code.
pub fn lines(run: &Run, summary: &Summary, rows: usize) -> String {
    let profile = &summary.profile;
    let mut table = Table::new(
        "Hot lines",
        ["time", "share"],
        "line, with the libraries that it calls",
    );
    table.first_rows(summary.own_lines(), rows, |sampled| {
        let weight = sampled.samples.weight;
        let place = format!(
            "{}:{}  {}",
            file_name(run.text(sampled.file)),
            sampled.line,
            run.plain(sampled.function)
        );
        ([amount(weight, run), share(weight, profile)], place)
    });
    table.render()
}

/// The places at which threads were blocked the longest, apart from helpers.
pub fn waits(run: &Run, diagnosis: &Diagnosis, rows: usize) -> String {
    let mut table = Table::new("Top waits", ["blocked"], "stack, innermost first");
    table.first_rows(Vec::from_iter(&diagnosis.sleeps), rows, |sleep| {
        let names = sleep.functions.iter().map(|name| run.text(*name));
        ([duration(sleep.time_ns)], Vec::from_iter(names).join(" < "))
    });
    table.render()
}

/// The stacks in which threads were blocked, as a tree.
pub fn wait_tree(run: &Run, profile: &Profile) -> String {
    let table = Table::new("Off CPU, top-down", ["blocked", "waits"], "function");
    let mut text = tree(table, &profile.off_cpu, run, |_, node| {
        [duration(node.total), count(node.calls)]
    });
    let (estimated, unknown) = (profile.estimated_wait_ns, profile.unknown_wait_ns);
    if !text.is_empty() && estimated + unknown > 0 {
        text += &format!(
            "  Short waits: {} is shared out by sampling. A further {} has no stack.\n",
            duration(estimated),
            duration(unknown)
        );
    }
    text
}

/// The threads that ran the longest, with their time in each state. Helpers share a row.
pub fn threads(run: &Run, summary: &Summary, diagnosis: &Diagnosis, rows: usize) -> String {
    let (mut threads, mut helpers) = (Vec::new(), Vec::new());
    for (id, totals) in ThreadId::enumerate(&summary.profile.threads) {
        let list = if diagnosis.is_helper(id) {
            &mut helpers
        } else {
            &mut threads
        };
        list.extend(
            totals
                .was_observed()
                .then_some((&run.threads[id.index()], totals)),
        );
    }
    // A row of its own takes no more room for one helper.
    if helpers.len() == 1 {
        threads.append(&mut helpers);
    }
    if threads.is_empty() {
        return String::new();
    }
    threads.sort_by_key(|(_, totals)| Reverse((totals.running_ns, totals.samples)));
    let headings = ["tid", "running", "pre-empted", "blocked", "samples"];
    let mut table = Table::new("Threads", headings, "name, and top function");
    table.first_rows(threads, rows, |(thread, totals)| {
        let mut name = thread.name.clone();
        if let Some(rank) = run.processes[thread.process.index()].rank {
            name += &format!(" rank {rank}");
        }
        if let Some((function, samples)) = totals.functions.first() {
            name += &format!(
                "  {}% {}",
                samples.count * 100 / totals.samples.count,
                run.text(*function)
            );
        }
        let figures = [
            thread.tid.to_string(),
            duration(totals.running_ns),
            duration(totals.preempted_ns),
            duration(totals.blocked_ns),
            count(totals.samples.count),
        ];
        (figures, name)
    });
    if let Some((_, busiest)) = helpers.iter().max_by_key(|(_, totals)| totals.running_ns) {
        let sum = |time: fn(&ThreadTotals) -> u64| helpers.iter().map(|(_, own)| time(own)).sum();
        let figures = [
            String::new(),
            duration(sum(|own| own.running_ns)),
            duration(sum(|own| own.preempted_ns)),
            duration(sum(|own| own.blocked_ns)),
            count(sum(|own| own.samples.count)),
        ];
        let mut name = format!("{} helper threads", count(helpers.len() as u64));
        if let Some((function, _)) = busiest.functions.first() {
            name += &format!(", the busiest in {}", run.text(*function));
        }
        table.row(figures, &name);
    }
    let throttled = summary.counters.quota_throttled_ns(run);
    if throttled > 0 {
        table.note(&format!(
            "a CPU quota stopped their control group for {}, which counts as pre-empted",
            duration(throttled)
        ));
    }
    table.render()
}

/// One counter over all of its owners.
#[derive(Default)]
struct MergedCounter {
    sum: f64,
    max: f64,
}

/// The counters of the host, the processes and the threads: merged, and then those of threads one by one.
pub fn counters(run: &Run, summary: &Summary, rows: usize) -> String {
    let mut merged = BTreeMap::<CounterId, MergedCounter>::new();
    for (&(id, owner), totals) in &summary.counters.totals {
        if !matches!(owner, Owner::Device(_)) {
            let counter = merged.entry(id).or_default();
            counter.sum += totals.sum;
            counter.max = counter.max.max(totals.max);
        }
    }
    let mut table = Table::new("Counters", ["total", "highest"], "counter");
    for (id, MergedCounter { sum, max }) in merged {
        let counter = &run.counters[id.index()];
        // A total of zero is shown only for a hardware counter, which the user has asked for.
        if !counter.is_total {
            table.row([String::new(), quantity(max, &counter.unit)], &counter.name);
        } else if sum != 0.0 || counter.category == "thread_hardware_counter" {
            table.row([quantity(sum, &counter.unit), String::new()], &counter.name);
        }
    }
    table.render() + &thread_counters(run, summary, 2 * rows)
}

fn thread_counters(run: &Run, summary: &Summary, rows: usize) -> String {
    let mut all = Vec::new();
    for (&(id, owner), totals) in &summary.counters.totals {
        if let Owner::Thread(thread) = owner {
            all.push((
                totals.sum,
                &run.threads[thread.index()],
                &run.counters[id.index()],
            ));
        }
    }
    all.sort_by(|(a, ..), (b, ..)| b.total_cmp(a));
    let mut table = Table::new("CPU counters", ["tid", "total"], "counter, and thread");
    table.first_rows(all, rows, |(sum, thread, counter)| {
        (
            [thread.tid.to_string(), quantity(sum, &counter.unit)],
            format!("{}  {}", counter.name, thread.name),
        )
    });
    table.render()
}
