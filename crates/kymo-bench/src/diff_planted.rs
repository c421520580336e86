//! The section `diff-planted`: whether `kymo diff` finds a regression that was planted in a program,
//! and passes the same program without it.

use anyhow::Result;
use serde_json::Value;

use crate::row::Row;
use crate::workbench::Workbench;

const ROUNDS: usize = 9;

/// Compares runs of `workloads/faults.c` with and without its regression.
pub fn measure(bench: &Workbench) -> Result<Vec<Row>> {
    bench.compile("faults", "-pthread")?;
    let mut found = 0.0;
    let mut passed = 0.0;
    for _ in 0..ROUNDS {
        for (run, variant) in [("a", " repaired"), ("same", " repaired"), ("b", "")] {
            bench.run(
                &format!("kymo run -o {run} --force -- ./faults regression{variant}"),
                &[],
            )?;
        }
        bench.run("kymo diff a b --json", &[])?;
        let first = &serde_json::from_str::<Value>(&bench.text("stdout")?)?["changes"][0];
        found += f64::from(first["name"] == "planted" && first["significant"] == true);
        passed += f64::from(bench.run("kymo diff a same --fail-above 10", &[]).is_ok());
    }
    Ok(vec![
        share_of_rounds(
            "`diff` ranks a function first that is 20% slower",
            found / ROUNDS as f64,
        ),
        share_of_rounds(
            "`diff --fail-above 10` passes the same program",
            passed / ROUNDS as f64,
        ),
    ])
}

fn share_of_rounds(measure: &str, share: f64) -> Row {
    Row::new(measure, 100.0 * share, "% of runs").at_least(100.0)
}
