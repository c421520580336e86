//! What the defaults add to the CPU time of programs that do nothing but switch or fork.

use anyhow::Result;

use crate::row::Row;
use crate::workbench::{Workbench, median};

const ROUNDS: usize = 11;

pub fn measure(bench: &Workbench) -> Result<Vec<Row>> {
    bench.compile("pingpong", "-pthread")?;
    bench.compile("forks", "-Wall")?;
    Ok(vec![
        cpu_time_ratio(bench, "two threads that only switch", "./pingpong")?.at_most(1.15),
        cpu_time_ratio(
            bench,
            "a loop of `fork` and `exec`",
            "./forks 500 /bin/true",
        )?
        .at_most(1.3),
        cpu_time_ratio(bench, "a loop of `fork` alone", "./forks 1500")?,
    ])
}

/// The program's CPU time under Kymo over its time alone in the same round, as the median.
fn cpu_time_ratio(bench: &Workbench, subject: &str, command: &str) -> Result<Row> {
    let mut with_defaults = Vec::new();
    let mut without_sampling = Vec::new();
    for _ in 0..ROUNDS {
        let alone = bench.inner_seconds(command)?;
        let ratio = |flags: &str| {
            let line = format!("kymo run -o run --force {flags} {command}");
            anyhow::Ok(bench.inner_seconds(&line)? / alone)
        };
        with_defaults.push(ratio("--")?);
        without_sampling.push(ratio("--no-sample --")?);
    }
    Ok(Row::new(
        &format!("CPU time of {subject}"),
        median(with_defaults),
        "times its own",
    )
    .limit("`--no-sample`", median(without_sampling)))
}
