//! The sections of the text report that describe the recording itself: the lines at its top, its processes,
//! and its *gaps*, which say what is missing.

use std::collections::BTreeSet;

use kymo_analysis::Summary;
use kymo_store::{Basis, Process, Run, Totals};
use serde::Serialize;

use super::profile;
use crate::gaps::gaps;
use crate::json::recording::{Window, windows};
use crate::json::regions::FunctionCounts;
use crate::table::{Table, shortened};
use crate::terminal::printable;
use crate::units::{count, duration};

/// What stands at the top of a page about a run.
#[derive(Default, Serialize)]
pub struct Heading {
    command: String,
    /// Short phrases, such as `exit 0` and `4 threads`.
    facts: Vec<String>,
}

/// The heading of the HTML report and of the viewer.
pub fn heading(run: &Run) -> Heading {
    let mut heading = match run.processes.first() {
        Some(command) => Heading {
            command: shortened(&command.command()),
            facts: facts(command, run),
        },
        None => Heading::default(),
    };
    if !run.is_complete() {
        heading.facts.push("the run is cut".into());
    }
    heading
}

/// The lines at the top of a report.
pub(super) fn overview(run: &Run, summary: Option<&Summary>) -> String {
    let Some(command) = run.processes.first() else {
        return "No process was recorded.\n".into();
    };
    let mut lines = vec![facts(command, run).join(", ")];
    lines.extend(windows(run).map(|windows| format!("recorded: {}", window_list(&windows))));
    lines.extend(clocks(run));
    lines.extend(summary.and_then(|summary| profile::totals(run, &summary.profile)));
    if !run.modules.is_empty() {
        let FunctionCounts {
            exact,
            estimated,
            skipped,
        } = FunctionCounts::of(run);
        let [exact, estimated, skipped] = [exact, estimated, skipped].map(count);
        lines.push(format!(
            "functions: {exact} exact, {estimated} estimated, {skipped} skipped"
        ));
    }
    if run.is_complete() && run.totals != Totals::default() {
        let (cpu, wait) = (
            duration(run.totals.recorder_cpu_ns.0),
            duration(run.totals.wait_ns.0),
        );
        lines.push(format!(
            "the recorder used {cpu} of CPU, and threads waited {wait} for it"
        ));
    }
    format!(
        "{}\n  {}\n",
        shortened(&command.command()),
        lines.join("\n  ")
    )
}

fn facts(command: &Process, run: &Run) -> Vec<String> {
    let counted = |number: usize, one, many| {
        format!(
            "{} {}",
            count(number as u64),
            if number == 1 { one } else { many }
        )
    };
    let mut facts = vec![status(command)];
    facts.extend(lifetime(command));
    facts.push(counted(run.processes.len(), "process", "processes"));
    let ranks = BTreeSet::from_iter(run.processes.iter().filter_map(|process| process.rank));
    if !ranks.is_empty() {
        facts.push(counted(ranks.len(), "rank", "ranks"));
    }
    facts.push(counted(run.threads.len(), "thread", "threads"));
    facts.push(losses(run));
    facts
}

fn status(process: &Process) -> String {
    match (process.exit_code, process.signal) {
        (Some(code), _) => format!("exit {code}"),
        (_, Some(signal)) => format!("signal {signal}"),
        _ => "exit not recorded".into(),
    }
}

fn lifetime(process: &Process) -> Option<String> {
    Some(duration(process.end?.saturating_sub(process.start).0))
}

/// All that was dropped, of whatever kind. It says "0 events lost" only if that is the whole truth.
fn losses(run: &Run) -> String {
    let dropped_on_gpus = run
        .processes
        .iter()
        .map(|process| process.gpu_code.losses.dropped);
    let counts = [
        (run.totals.lost_events, "events"),
        (run.totals.lost_samples, "samples"),
        (dropped_on_gpus.fold(0, u64::saturating_add), "PC samples"),
    ];
    let mut lost = Vec::new();
    for (number, what) in counts {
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

/// Lists up to three of the times in which events were kept, and of more only the first and the last.
fn window_list(windows: &[Window]) -> String {
    let seconds = |time: u64| format!("{:.3} s", time as f64 / 1e9);
    let describe = |window: &Window| {
        format!(
            "{} to {}",
            seconds(window.from_ns),
            window.to_ns.map_or("the end".into(), seconds)
        )
    };
    match windows {
        [] => "nothing".into(),
        [first, _, _, .., last] => format!(
            "{} windows, from {} until {}",
            count(windows.len() as u64),
            describe(first),
            describe(last)
        ),
        _ => Vec::from_iter(windows.iter().map(describe)).join(", "),
    }
}

/// Says how well the clocks of the run's hosts are aligned with the first's, if there are several.
fn clocks(run: &Run) -> Option<String> {
    let others = run.alignments.get(1..)?;
    let errors: Option<Vec<_>> = others.iter().map(|alignment| alignment.error_ns).collect();
    let by_wall_time = others
        .iter()
        .filter(|alignment| alignment.basis == Basis::WallTime)
        .count();
    let how = match errors {
        Some(errors) => format!(
            "aligned to within {}",
            duration(errors.into_iter().max()?.0)
        ),
        None if by_wall_time > 0 => {
            format!("{by_wall_time} of them aligned by wall time alone, with an unknown error")
        }
        None => "aligned by messages in one direction, with an unknown error".into(),
    };
    Some(format!("clocks: {} hosts, {how}", run.hosts.len()))
}

/// The table of processes, if there are several.
pub(super) fn processes(run: &Run, rows: usize) -> String {
    if run.processes.len() < 2 {
        return String::new();
    }
    let mut table = Table::new("Processes", ["pid", "time", "status"], "command");
    table.first_rows(Vec::from_iter(&run.processes), rows, |process| {
        let figures = [
            process.pid.to_string(),
            lifetime(process).unwrap_or_default(),
            status(process),
        ];
        let rank = process.rank.map(|rank| format!("rank {rank}: "));
        (figures, rank.unwrap_or_default() + &process.command())
    });
    table.render()
}

/// The first gaps of the run.
pub(super) fn gap_list(run: &Run, summary: Option<&Summary>, rows: usize) -> String {
    let gaps = gaps(run, summary);
    if gaps.is_empty() {
        return String::new();
    }
    let mut text = String::from("\nGaps\n");
    for gap in gaps.iter().take(rows) {
        text += &format!("  - {}\n", printable(&gap.text));
    }
    if gaps.len() > rows {
        text += &format!("  … and {} more\n", gaps.len() - rows);
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seconds(from: u64, to: Option<u64>) -> Window {
        Window {
            from_ns: from * 1_000_000_000,
            to_ns: to.map(|to| to * 1_000_000_000),
        }
    }

    #[test]
    fn few_windows_are_listed_and_many_are_counted() {
        let windows = [
            seconds(0, Some(1)),
            seconds(2, Some(3)),
            seconds(4, Some(5)),
            seconds(6, None),
        ];
        assert_eq!(window_list(&windows[..0]), "nothing");
        assert_eq!(
            window_list(&windows[2..]),
            "4.000 s to 5.000 s, 6.000 s to the end"
        );
        assert_eq!(
            window_list(&windows),
            "4 windows, from 0.000 s to 1.000 s until 6.000 s to the end"
        );
    }
}
