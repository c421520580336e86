//! The section `switching`: what a default recording adds to the CPU time of programs that do
//! nothing but switch between threads or fork. These are the worst cases for the kernel's perf
//! events, which it must swap at each switch and copy at each fork.

use anyhow::Result;

use crate::rounds::median;
use crate::row::Row;
use crate::workbench::Workbench;

const ROUNDS: usize = 11;

/// Measures switches, `fork` with `exec`, and `fork` alone.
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

/// Measures the median ratio of a program's CPU time under Kymo to its time alone.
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
