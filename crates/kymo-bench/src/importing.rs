//! The section `import`: the time and memory of `kymo import` on the JSON that AMD's rocprofv3
//! wrote for a real training run. That file lies beside the repository, and may be missing.

use anyhow::{Result, ensure};

use crate::json::list;
use crate::rounds::best;
use crate::row::Row;
use crate::workbench::{Workbench, repository};

/// How many kernel dispatches the file has.
const DISPATCHES: u64 = 43_915;
/// The peer: a script that only parses the file.
const PYTHON: &str = "import gzip, json, sys; json.load(gzip.open(sys.argv[1]))";

/// Measures the import, and checks that it has every dispatch.
pub fn measure(bench: &Workbench) -> Result<Vec<Row>> {
    let file = repository("../shared/data/amd/rocprofv3-json/mi350_908_results.json.gz");
    if !std::fs::exists(&file)? {
        eprintln!("import is skipped: {file} is missing");
        return Ok(Vec::new());
    }
    let [seconds, megabytes, peer_seconds, peer_megabytes, unpacking] = best(5, || {
        let kymo = bench.run("kymo import -o run --force", &[&file])?;
        let peer = bench.run("python3 -c", &[PYTHON, &file])?;
        let limit = bench.run("gzip -t", &[&file])?;
        Ok([
            kymo.seconds,
            kymo.peak_megabytes,
            peer.seconds,
            peer.peak_megabytes,
            limit.seconds,
        ])
    })?;
    let report = bench.report("run")?;
    let calls = list(&report, "kernels").filter_map(|kernel| kernel["calls"].as_u64());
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
