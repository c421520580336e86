//! What must hold on a real GPU when things go wrong or get crowded. It needs nvcc and PyTorch.

use std::os::unix::process::ExitStatusExt;

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::gpu::{DEFAULTS, compile, list, printed};
use crate::row::Row;
use crate::workbench::{Workbench, repository};

const SIGKILL: i32 = 9;
const REPLAYED: &str =
    "WITH r AS MATERIALIZED (SELECT * FROM regions WHERE name = 'cudaGraphLaunch')
    SELECT COUNT(*) FROM kernels k JOIN r USING (stack_id) WHERE k.start > r.start";

fn gaps_with(report: &Value, text: &str) -> f64 {
    list(report, "gaps")
        .filter(|it| it.as_str().is_some_and(|it| it.contains(text)))
        .count() as f64
}

pub fn measure(bench: &Workbench) -> Result<Vec<Row>> {
    compile(bench, "graph.cu", "-g -o graph")?;
    compile(bench, "lines.cu", "-o lines")?;
    bench.run("kymo run -o run --profiler-api -- ./graph 3", &[])?;
    let mut rows = vec![
        Row::new(
            "Dispatches tied to their replay, of a graph captured before the window",
            bench.query("run", REPLAYED)?,
            "",
        )
        .exactly(6400.0),
        Row::new(
            "Gaps about kernels that are unlinked or early, after 3 s of idleness",
            gaps_with(&bench.report("run")?, "GPU operations"),
            "",
        )
        .exactly(0.0),
    ];

    let mut lost = 0f64;
    // The program is then waiting for all of them, or for room in the queue.
    for launches in [900, 900, 3000, 3000] {
        let status = bench
            .command(&format!("{DEFAULTS} ./lines killed {launches}"), &[])?
            .status()?;
        let (finished, report) = (printed(bench, "finished=")?, bench.report("run")?);
        let [calls, time] =
            ["calls", "total_ns"].map(|it| report["kernels"][0][it].as_f64().unwrap_or(0.0));
        ensure!(
            status.signal() == Some(SIGKILL) && finished < 900.0 && calls > 0.0,
            "no burst was cut, or all of it is lost"
        );
        lost = lost.max((finished - calls) * time / calls / 1e6);
    }
    rows.push(
        Row::new(
            "Finished kernels lost to SIGKILL in a queued burst, the worst",
            lost,
            "ms",
        )
        .at_most(200.0),
    );

    for (part, result, conflicts) in [("loader", "499500", 0.0), ("profiler", "[100] 101.0", 1.0)] {
        bench.run(
            &format!("{DEFAULTS} python3"),
            &[&repository("workloads/neighbours.py"), part],
        )?;
        ensure!(
            bench.text("stdout")?.trim() == result,
            "`{part}` gave another result"
        );
        let report = bench.report("run")?;
        ensure!(
            list(&report, "kernels").count() > 0,
            "`{part}` has no kernels"
        );
        let measure =
            format!("Conflicts reported in `neighbours.py {part}`, which gives its result");
        rows.push(
            Row::new(
                &measure,
                gaps_with(&report, "a GPU profiler of its own"),
                "",
            )
            .exactly(conflicts),
        );
    }
    Ok(rows)
}
