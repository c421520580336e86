//! The section `gpu-hazards`: what must hold on a real GPU when a recording starts late, the program
//! is killed, or another profiler is in the process. It needs a GPU, nvcc and PyTorch.

use std::os::unix::process::ExitStatusExt;

use anyhow::{Result, ensure};
use serde_json::Value;

use super::workloads::{DEFAULTS, compile_cuda, printed};
use crate::json::{list, number, text};
use crate::row::Row;
use crate::workbench::{Workbench, repository};

/// Counts the kernels that are tied to the launch of a graph.
const REPLAYED: &str =
    "WITH r AS MATERIALIZED (SELECT * FROM regions WHERE name = 'cudaGraphLaunch')
    SELECT COUNT(*) FROM kernels k JOIN r USING (stack_id) WHERE k.start > r.start";

/// Counts the report's notes of missing data that have `words` in them.
fn gaps_with(report: &Value, words: &str) -> f64 {
    let gaps = list(report, "gaps");
    gaps.filter(|gap| text(gap).contains(words)).count() as f64
}

/// Runs all the checks.
pub fn measure(bench: &Workbench) -> Result<Vec<Row>> {
    compile_cuda(bench, "graph.cu", "-g -o graph")?;
    compile_cuda(bench, "lines.cu", "-o lines")?;
    let mut rows = late_start(bench)?;
    rows.push(killed_in_a_burst(bench)?);
    // Each text is what that program prints when it runs alone.
    rows.push(neighbour(bench, "loader", "499500", 0.0)?);
    rows.push(neighbour(bench, "profiler", "[100] 101.0", 1.0)?);
    Ok(rows)
}

/// Checks a recording that the program starts after it has captured its graph.
fn late_start(bench: &Workbench) -> Result<Vec<Row>> {
    bench.run("kymo run -o run --profiler-api -- ./graph 3", &[])?;
    let tied = "Dispatches tied to their replay, of a graph captured before the window";
    let gaps = "Gaps about kernels that are unlinked or early, after 3 s of idleness";
    Ok(vec![
        Row::new(tied, bench.query("run", REPLAYED)?, "").exactly(6400.0),
        Row::new(gaps, gaps_with(&bench.report("run")?, "GPU operations"), "").exactly(0.0),
    ])
}

/// Measures how much finished GPU work is missing from the recording of a program that is killed.
fn killed_in_a_burst(bench: &Workbench) -> Result<Row> {
    let mut lost_ms = 0f64;
    // When it is killed, the program is waiting for all its launches, or for room in the queue.
    for launches in [900, 900, 3000, 3000] {
        let line = format!("{DEFAULTS} ./lines killed {launches}");
        let status = bench.command(&line, &[])?.status()?;
        let finished = printed(bench, "finished=")?;
        let kernel = &bench.report("run")?["kernels"][0];
        let recorded = number(&kernel["calls"]);
        ensure!(
            status.signal() == Some(libc::SIGKILL) && finished < 900.0 && recorded > 0.0,
            "no burst was cut, or all of it is lost"
        );
        lost_ms = lost_ms.max((finished - recorded) * number(&kernel["total_ns"]) / recorded / 1e6);
    }
    let measure = "Finished kernels lost to SIGKILL in a queued burst, the worst";
    Ok(Row::new(measure, lost_ms, "ms").at_most(200.0))
}

/// Checks that one `case` of `neighbours.py` prints `result`, and that Kymo reports so many
/// `conflicts` with another profiler.
fn neighbour(bench: &Workbench, case: &str, result: &str, conflicts: f64) -> Result<Row> {
    let script = repository("workloads/neighbours.py");
    bench.run(&format!("{DEFAULTS} python3"), &[&script, case])?;
    ensure!(
        bench.text("stdout")?.trim() == result,
        "`{case}` gave another result"
    );
    let report = bench.report("run")?;
    ensure!(
        list(&report, "kernels").count() > 0,
        "`{case}` has no kernels"
    );
    let measure = format!("Conflicts reported in `neighbours.py {case}`, which gives its result");
    let reported = gaps_with(&report, "a GPU profiler of its own");
    Ok(Row::new(&measure, reported, "").exactly(conflicts))
}
