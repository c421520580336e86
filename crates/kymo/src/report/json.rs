//! `kymo report --json`. Scripts rely on these keys: add to them, and never change them.

use kymo_analysis::Summary;
use kymo_store::Run;
use serde_json::{Value, json};

use super::{COPIES, KERNELS, REGIONS, function_counts, gaps};

pub fn render(run: &Run, summary: &Summary) -> serde_json::Result<String> {
    let processes = run.processes.iter().map(|it| {
        json!({
            "pid": it.pid, "command": it.command(), "rank": null,
            "exit_code": it.exit_code, "signal": it.signal,
        })
    });
    let regions = summary.ranked(run, &REGIONS).into_iter().map(|(name, it)| {
        json!({
            "name": name.text, "category": name.category.as_str(), "calls": it.calls,
            "total_ns": it.total_ns, "self_ns": it.self_ns, "unfinished": it.unfinished,
        })
    });
    let kernels = summary.ranked(run, &KERNELS).into_iter();
    let kernels = kernels
        .map(|(name, it)| json!({"name": name.text, "calls": it.calls, "total_ns": it.total_ns}));
    let copies = summary.ranked(run, &COPIES).into_iter().map(|(name, it)| {
        json!({"name": name.text, "calls": it.calls, "total_ns": it.total_ns, "bytes": it.bytes})
    });
    let report = json!({
        "complete": run.is_complete(),
        "lost_events": run.totals.lost_events,
        "gaps": gaps(run, Some(summary)),
        "threads": run.threads.len(),
        "processes": Value::from_iter(processes),
        "regions": Value::from_iter(regions),
        "kernels": Value::from_iter(kernels),
        "copies": Value::from_iter(copies),
        "functions": function_counts(run),
        "samples": {"total": 0, "truncated": 0},
        "findings": [],
        "recorder": {"cpu_ns": run.totals.recorder_cpu_ns, "wait_ns": run.totals.wait_ns},
    });
    Ok(serde_json::to_string_pretty(&report)? + "\n")
}
