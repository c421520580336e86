//! The section `start-up`: how long Kymo takes to start a program and to patch its functions for
//! tracing, and what share of a real program's functions it can trace exactly. The peer is uftrace.

use std::time::Duration;

use anyhow::{Context, Result};

use crate::json::number;
use crate::rounds::best;
use crate::row::Row;
use crate::workbench::{Workbench, repository};

/// Measures start-up on `true`, and patching on SQLite's shell and on Python.
pub fn measure(bench: &Workbench) -> Result<Vec<Row>> {
    for tool in ["sqlite3", "python"] {
        std::fs::copy(
            repository(&format!("target/tools/{tool}")),
            bench.path(tool),
        )?;
    }
    let fresh = |line: &str| {
        bench.remove("run")?;
        bench.seconds(line)
    };
    // The kernel takes longer over the first perf event after a second without any, as users have it.
    let [nothing] = best(5, || {
        std::thread::sleep(Duration::from_millis(1500));
        Ok([1e3 * fresh("kymo run -o run -- true")?])
    })?;
    let [plain, patched, peer_plain, peer_patched] = best(15, || {
        Ok([
            fresh("kymo run -o run -- ./sqlite3 -version")?,
            fresh("kymo run -o run --functions -- ./sqlite3 -version")?,
            fresh("uftrace record -d run --force ./sqlite3 -version")?,
            fresh("uftrace record -d run -P. ./sqlite3 -version")?,
        ])
    })?
    .map(|seconds| seconds * 1e3);

    let percent_exact = |line: &str| {
        fresh(line)?;
        let functions = &bench.report("run")?["functions"];
        let [exact, estimated, skipped] =
            ["exact", "estimated", "skipped"].map(|key| number(&functions[key]));
        anyhow::Ok(100.0 * exact / (exact + estimated + skipped))
    };
    let sqlite = percent_exact("kymo run -o run --functions -- ./sqlite3 -version")?;
    let python = percent_exact("kymo run -o run --libraries libpython -- ./python -V")?;
    fresh("uftrace record -d run -v -P. ./sqlite3 -version")?;
    let peer_sqlite = patched_share(&bench.text("stderr")?).context("uftrace gave no count")?;
    Ok(vec![
        Row::new("`kymo run -- true`", nothing, "ms").at_most(50.0),
        Row::new("Patching SQLite's shell", patched - plain, "ms").within_peer(
            "uftrace",
            peer_patched - peer_plain,
            0.2,
        ),
        Row::new("Exact functions, SQLite", sqlite, "%")
            .peer("uftrace", peer_sqlite)
            .at_least(98.0),
        Row::new("Exact functions, libpython", python, "%").at_least(98.0),
    ])
}

/// Reads the percentage from a line of uftrace's log, such as `dynamic: patched: 1543 (94.77%)`.
fn patched_share(log: &str) -> Option<f64> {
    let (_, after_label) = log.split_once("patched:")?;
    let (_, in_brackets) = after_label.split_once('(')?;
    let (percent, _) = in_brackets.split_once('%')?;
    percent.trim().parse().ok()
}
