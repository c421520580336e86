//! The keys of `kymo report --json` that describe the recording itself: what ran, when it was recorded, and
//! what is missing.

use kymo_analysis::Summary;
use kymo_store::{Nanos, Run};
use schemars::JsonSchema;
use serde::Serialize;

use crate::gaps::gaps;

#[derive(Serialize, JsonSchema)]
pub struct Recording<'a> {
    /// Whether the recording ended in order, and all of it could be read.
    complete: bool,
    lost_events: u64,
    /// What is missing and how to get it, in sentences.
    gaps: Vec<String>,
    /// The same gaps in the same order, for scripts.
    gap_codes: Vec<GapCode>,
    /// The time that was recorded and read.
    elapsed_ns: u64,
    /// How many threads there were.
    threads: usize,
    processes: Vec<Process<'a>>,
    /// The times in which events were kept, or null if all were.
    windows: Option<Vec<Window>>,
    recorder: RecorderCost,
}

#[derive(Serialize, JsonSchema)]
struct GapCode {
    /// A stable word for the kind of gap, such as `lost_events`.
    code: String,
    /// How many things the gap's text says are affected, or 1.
    count: u64,
}

#[derive(Serialize, JsonSchema)]
struct Process<'a> {
    pid: u32,
    command: String,
    rank: Option<u32>,
    host: &'a str,
    exit_code: Option<i32>,
    /// The signal that killed the process.
    signal: Option<i32>,
}

/// A time in which events were kept, counted from the start of the run.
#[derive(Serialize, JsonSchema)]
pub struct Window {
    pub from_ns: u64,
    /// Null if the window was still open at the end.
    pub to_ns: Option<u64>,
}

/// What the recording has cost.
#[derive(Serialize, JsonSchema)]
struct RecorderCost {
    /// The CPU time of Kymo's own process.
    cpu_ns: u64,
    /// For how long the program's threads waited for Kymo.
    wait_ns: u64,
}

impl<'a> Recording<'a> {
    pub fn of(run: &'a Run, summary: &Summary) -> Self {
        let gaps = gaps(run, Some(summary));
        let processes = run.processes.iter().map(|process| Process {
            pid: process.pid,
            command: process.command(),
            rank: process.rank,
            host: &run.hosts[process.host].name,
            exit_code: process.exit_code,
            signal: process.signal,
        });
        Self {
            complete: run.is_complete() && !run.is_damaged(),
            lost_events: run.totals.lost_events,
            gap_codes: gaps
                .iter()
                .map(|gap| GapCode {
                    code: gap.code.to_string(),
                    count: gap.count,
                })
                .collect(),
            gaps: gaps.into_iter().map(|gap| gap.text).collect(),
            elapsed_ns: summary.elapsed_ns(run),
            threads: run.threads.len(),
            processes: processes.collect(),
            windows: windows(run),
            recorder: RecorderCost {
                cpu_ns: run.totals.recorder_cpu_ns.0,
                wait_ns: run.totals.wait_ns.0,
            },
        }
    }
}

/// The nanoseconds from the start of `run` to `time`.
pub fn since_start(time: Nanos, run: &Run) -> u64 {
    time.saturating_sub(run.start.time).0
}

/// The times in which events were kept, unless all were.
pub fn windows(run: &Run) -> Option<Vec<Window>> {
    let windows = run.windows.as_ref()?.iter().map(|window| Window {
        from_ns: since_start(window.from, run),
        to_ns: (window.to != Nanos::MAX).then(|| since_start(window.to, run)),
    });
    Some(windows.collect())
}
