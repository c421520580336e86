//! `kymo import` on rocprofv3's JSON of a real training run, which lies beside the repository.

use anyhow::{Result, ensure};

use crate::row::Row;
use crate::workbench::{Workbench, best, repository};

const DISPATCHES: u64 = 43_915;
const PYTHON: &str = "import gzip, json, sys; json.load(gzip.open(sys.argv[1]))";

pub fn measure(bench: &Workbench) -> Result<Vec<Row>> {
    let file = repository("../shared/data/amd/rocprofv3-json/mi350_908_results.json.gz");
    if !std::fs::exists(&file)? {
        eprintln!("import is skipped: {file} is missing");
        return Ok(Vec::new());
    }
    let [seconds, megabytes, peer_seconds, peer_megabytes, unpacking] = best(5, || {
        let kymo = bench.run("kymo import -o run --force", &[&file])?;
        let (peer, limit) = (
            bench.run("python3 -c", &[PYTHON, &file])?,
            bench.run("gzip -t", &[&file])?,
        );
        Ok([
            kymo.seconds,
            kymo.peak_megabytes,
            peer.seconds,
            peer.peak_megabytes,
            limit.seconds,
        ])
    })?;
    let report = bench.report("run")?;
    let calls = report["kernels"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|it| it["calls"].as_u64());
    ensure!(calls.sum::<u64>() == DISPATCHES, "dispatches were lost");
    let peer = "Python's `json.load`";
    Ok(vec![
        Row::new(
            &format!("Importing {DISPATCHES} dispatches of JSON"),
            seconds,
            "s",
        )
        .peer(peer, peer_seconds)
        .limit("`gzip -t`", unpacking)
        .at_most(2.0),
        Row::new("Its memory", megabytes, "MB")
            .peer(peer, peer_megabytes)
            .at_most(200.0),
    ])
}
