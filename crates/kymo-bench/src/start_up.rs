//! What it costs to start, and how much of a real program gets patched.

use std::time::Duration;

use anyhow::{Context, Result};

use crate::row::Row;
use crate::workbench::{Workbench, best, repository};

pub fn measure(bench: &Workbench) -> Result<Vec<Row>> {
    for tool in ["sqlite3", "python"] {
        std::fs::copy(
            repository(&format!("target/tools/{tool}")),
            bench.path(tool),
        )?;
    }
    let fresh = |line: &str| bench.remove("run").and_then(|()| bench.seconds(line));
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

    let exact = |line: &str| {
        fresh(line)?;
        let functions = &bench.report("run")?["functions"];
        let counts =
            ["exact", "estimated", "skipped"].map(|it| functions[it].as_f64().unwrap_or(0.0));
        anyhow::Ok(100.0 * counts[0] / counts.iter().sum::<f64>())
    };
    let sqlite = exact("kymo run -o run --functions -- ./sqlite3 -version")?;
    let python = exact("kymo run -o run --libraries libpython -- ./python -V")?;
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

/// From a line such as `dynamic: patched: 1543 (94.77%)`.
fn patched_share(log: &str) -> Option<f64> {
    let (_, rest) = log.split_once("patched:")?;
    rest.split_once('(')?
        .1
        .split_once('%')?
        .0
        .trim()
        .parse()
        .ok()
}
