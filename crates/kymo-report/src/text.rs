//! The report for a terminal.

use std::collections::BTreeSet;

use kymo_analysis::{Coverage, Summary, coverage_by_module};
use kymo_store::{Process, Run};

use super::table::{Table, shortened};
use super::{
    causal, course, findings, function_counts, gaps, gpu, parallel, profile, regions, windows,
};
use crate::terminal::printable;
use crate::units::{count, duration};

const FULL_ROWS: usize = 15;
const BRIEF_ROWS: usize = 5;

pub fn full(run: &Run, summary: &Summary) -> String {
    let sampled = &summary.profile;
    [
        overview(run, Some(summary)),
        findings::text(run, summary),
        course::critical_path(run, summary, BRIEF_ROWS),
        course::repeated(run, summary, BRIEF_ROWS),
        causal::predictions(run, usize::MAX),
        parallel::ranks(run, summary, FULL_ROWS),
        processes(run),
        profile::threads(run, sampled, FULL_ROWS),
        profile::functions(run, sampled, FULL_ROWS),
        profile::trees(run, sampled),
        profile::lines(run, sampled, FULL_ROWS),
        profile::waits(run, sampled, BRIEF_ROWS),
        profile::wait_tree(run, sampled),
        regions::call_tree(run, summary),
        lists(run, summary, FULL_ROWS),
        parallel::details(run, summary, FULL_ROWS),
        gpu::details(run, summary),
        given_up(run),
        coverage(run, FULL_ROWS),
        profile::counters(run, sampled, FULL_ROWS),
        gap_list(run, Some(summary), usize::MAX),
    ]
    .concat()
}

/// What a recording ends with.
pub fn brief(run: &Run, summary: Option<&Summary>) -> String {
    let lists = summary.map(|it| {
        let sampled =
            [profile::functions, profile::waits].map(|list| list(run, &it.profile, BRIEF_ROWS));
        findings::text(run, it)
            + &causal::predictions(run, FULL_ROWS)
            + &parallel::ranks(run, it, BRIEF_ROWS)
            + &sampled.concat()
            + &lists(run, it, BRIEF_ROWS)
            + &coverage(run, BRIEF_ROWS)
    });
    format!(
        "\n{}{}{}\n",
        overview(run, summary),
        lists.unwrap_or_default(),
        gap_list(run, summary, BRIEF_ROWS)
    )
}

fn counted(number: usize, one: &str, many: &str) -> String {
    format!(
        "{} {}",
        count(number as u64),
        if number == 1 { one } else { many }
    )
}

fn status(process: &Process) -> String {
    match (process.exit_code, process.signal) {
        (Some(code), _) => format!("exit {code}"),
        (_, Some(signal)) => format!("signal {signal}"),
        _ => "exit not recorded".into(),
    }
}

fn lifetime(process: &Process) -> Option<String> {
    process
        .end
        .map(u64::from)
        .map(|end| duration(end.saturating_sub(process.start.0)))
}

/// All that was dropped, of whatever kind. It says "0 events lost" only if that is the whole truth.
fn losses(run: &Run) -> String {
    let mut lost = Vec::new();
    let dropped_on_gpus = run
        .processes
        .iter()
        .map(|process| process.gpu_code.losses.dropped);
    for (number, what) in [
        (run.totals.lost_events, "events"),
        (run.totals.lost_samples, "samples"),
        (dropped_on_gpus.fold(0, u64::saturating_add), "PC samples"),
    ] {
        if number > 0 {
            lost.push(format!("{} {what}", count(number)));
        }
    }
    if run.is_damaged() {
        lost.push("damaged data".into());
    }
    if lost.is_empty() {
        "0 events lost".into()
    } else {
        format!("{} lost", lost.join(" and "))
    }
}

fn facts(command: &Process, run: &Run) -> Vec<String> {
    let facts = [
        Some(status(command)),
        lifetime(command),
        Some(counted(run.processes.len(), "process", "processes")),
        Some(BTreeSet::from_iter(run.processes.iter().filter_map(|it| it.rank)).len())
            .filter(|it| *it > 0)
            .map(|it| counted(it, "rank", "ranks")),
        Some(counted(run.threads.len(), "thread", "threads")),
        Some(losses(run)),
    ];
    facts.into_iter().flatten().collect()
}

/// What stands at the top of a page.
pub fn heading(run: &Run) -> serde_json::Value {
    let (command, mut facts) = run
        .processes
        .first()
        .map(|it| (shortened(&it.command()), facts(it, run)))
        .unwrap_or_default();
    facts.extend((!run.is_complete()).then(|| "the run is cut".into()));
    serde_json::json!({"command": command, "facts": facts})
}

fn overview(run: &Run, summary: Option<&Summary>) -> String {
    let Some(command) = run.processes.first() else {
        return "No process was recorded.\n".into();
    };
    let mut text = format!(
        "{}\n  {}\n",
        shortened(&command.command()),
        facts(command, run).join(", ")
    );
    text.extend(windows(run).map(|all| format!("  recorded: {}\n", window_list(&all))));
    text += &parallel::clocks(run);
    text.extend(summary.map(|summary| profile::totals(run, &summary.profile)));
    if !run.modules.is_empty() {
        let it = function_counts(run);
        let [exact, estimated, skipped] = [it.exact, it.estimated, it.skipped].map(count);
        text += &format!("  functions: {exact} exact, {estimated} estimated, {skipped} skipped\n");
    }
    if run.is_complete() && run.totals != Default::default() {
        let [cpu, wait] = [run.totals.recorder_cpu_ns.0, run.totals.wait_ns.0].map(duration);
        text += &format!("  the recorder used {cpu} of CPU, and threads waited {wait} for it\n");
    }
    text
}

fn window_list(all: &[(u64, Option<u64>)]) -> String {
    let seconds = |time: u64| format!("{:.3} s", time as f64 / 1e9);
    let text = |(from, to): &(u64, Option<u64>)| {
        format!(
            "{} to {}",
            seconds(*from),
            to.map_or("the end".into(), seconds)
        )
    };
    match all {
        [] => "nothing".into(),
        [first, _, _, .., last] => format!(
            "{} windows, from {} until {}",
            count(all.len() as u64),
            text(first),
            text(last)
        ),
        _ => Vec::from_iter(all.iter().map(text)).join(", "),
    }
}

fn given_up(run: &Run) -> String {
    let mut table = Table::new(
        "Unpatched to keep within the budget",
        ["after", "mean"],
        "function",
    );
    for it in &run.unpatched {
        table.row(
            [
                duration(it.time.0.saturating_sub(run.start.time.0)),
                duration(it.mean_ns.0),
            ],
            run.text(it.name),
        );
    }
    table.render()
}

fn coverage(run: &Run, rows: usize) -> String {
    let figure = |it: Coverage| match it.total {
        0 => String::new(),
        _ => format!(
            "{} of {} ({:.1}%)",
            count(it.hit),
            count(it.total),
            100.0 * it.share()
        ),
    };
    let mut table = Table::new("Coverage", ["functions", "blocks"], "binary");
    table.first_rows(
        Vec::from_iter(coverage_by_module(run)),
        rows,
        |(module, it)| {
            (
                [it.functions, it.blocks].map(figure),
                run.text(module).into(),
            )
        },
    );
    table.render()
}

fn processes(run: &Run) -> String {
    let mut table = Table::new("Processes", ["pid", "time", "status"], "command");
    let all = run.processes.iter().filter(|_| run.processes.len() > 1);
    table.first_rows(all.collect(), FULL_ROWS, |it| {
        (
            [
                it.pid.to_string(),
                lifetime(it).unwrap_or_default(),
                status(it),
            ],
            it.rank
                .map_or(String::new(), |rank| format!("rank {rank}: "))
                + &it.command(),
        )
    });
    table.render()
}

fn lists(run: &Run, summary: &Summary, rows: usize) -> String {
    regions::top(run, summary, rows) + &gpu::lists(run, summary, rows)
}

fn gap_list(run: &Run, summary: Option<&Summary>, rows: usize) -> String {
    let gaps = gaps(run, summary);
    let mut lines: Vec<_> = gaps
        .iter()
        .take(rows)
        .map(|gap| format!("  - {}\n", printable(&gap.text)))
        .collect();
    if gaps.len() > rows {
        lines.push(format!("  … and {} more\n", gaps.len() - rows));
    }
    if lines.is_empty() {
        String::new()
    } else {
        format!("\nGaps\n{}", lines.concat())
    }
}
