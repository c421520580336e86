//! The sections `diff-identical` and `diff-slower`: how often `kymo diff --fail-above 10` blames a
//! function that has not changed, and how often it catches one that is 20% slower.
//!
//! The programs call eight short functions in turn, so each sample is an independent draw: the worst
//! case for a comparison. Runs are reused, and every pair of them is compared.

use anyhow::Result;
use serde_json::Value;

use crate::row::Row;
use crate::workbench::{Workbench, repository};

/// How often the unchanged program is recorded. Any two of 15 runs make 105 pairs.
const IDENTICAL_RUNS: usize = 15;
/// How many of those pairs are compared.
const PAIRS: usize = 100;
/// The turns of the workload's loop: about a second, and so 100 to 150 samples in each function.
const ROUNDS: u32 = 1500;
/// The turns where a function is slower. A fifth of 150 samples is under two standard errors, so no
/// test could catch it. These runs have about 2,000 samples in each function, where it is six.
const LONG_ROUNDS: u32 = 6000;
/// The samples a second in the long runs.
const HIGH_FREQUENCY: u32 = 4000;
/// How often the unchanged and the slower program are each recorded, which makes 9 pairs.
const LONG_RUNS: usize = 3;

/// The language and the command of each workload.
const PROGRAMS: [(&str, &str); 2] = [
    ("C", "./equal_functions"),
    ("Python", "python3 equal_functions.py"),
];

/// Counts false alarms between recordings of one program.
pub fn identical(bench: &Workbench) -> Result<Vec<Row>> {
    prepare(bench)?;
    let mut rows = Vec::new();
    for (language, program) in PROGRAMS {
        rows.extend(identical_runs(bench, language, program)?);
    }
    Ok(rows)
}

/// Counts how often the one slower function is blamed.
pub fn slower(bench: &Workbench) -> Result<Vec<Row>> {
    prepare(bench)?;
    let mut rows = Vec::new();
    for (language, program) in PROGRAMS {
        rows.extend(slower_function(bench, language, program)?);
    }
    Ok(rows)
}

fn prepare(bench: &Workbench) -> Result<()> {
    std::fs::copy(
        repository("workloads/equal_functions.py"),
        bench.path("equal_functions.py"),
    )?;
    bench.compile("equal_functions", "-Wall")
}

/// Compares two recordings, and returns the changes that exceed the limit.
fn failures(bench: &Workbench, before: &str, after: &str) -> Result<Vec<Value>> {
    // `kymo diff` exits with 1 if there are any. After a real error, its output is no JSON.
    bench
        .command("kymo diff --json --fail-above 10", &[before, after])?
        .status()?;
    let mut report: Value = serde_json::from_str(&bench.text("stdout")?)?;
    Ok(serde_json::from_value(report["failures"].take())?)
}

fn blamed_functions(failures: &[Value]) -> Vec<&str> {
    let functions = failures
        .iter()
        .filter(|failure| failure["kind"] == "function");
    functions
        .filter_map(|failure| failure["name"].as_str())
        .collect()
}

fn identical_runs(bench: &Workbench, language: &str, program: &str) -> Result<[Row; 2]> {
    let mut pairs = Vec::new();
    for later in 0..IDENTICAL_RUNS {
        bench.run(
            &format!("kymo run -o same-{later} --force -- {program} {ROUNDS} 100"),
            &[],
        )?;
        pairs.extend((0..later).map(|earlier| [earlier, later].map(|run| format!("same-{run}"))));
    }
    let mut blaming = 0.0;
    let mut failing = 0.0;
    for [before, after] in &pairs[..PAIRS] {
        let failures = failures(bench, before, after)?;
        blaming += f64::from(!blamed_functions(&failures).is_empty());
        failing += f64::from(!failures.is_empty());
    }
    let measure = format!("`diff --fail-above 10` blames a function in identical runs, {language}");
    Ok([
        Row::new(&measure, blaming, "of 100 pairs").at_most(1.0),
        Row::new(
            "It fails at all, as when the whole run has drifted",
            failing,
            "of 100 pairs",
        ),
    ])
}

fn slower_function(bench: &Workbench, language: &str, program: &str) -> Result<[Row; 2]> {
    for run in 0..LONG_RUNS {
        for percent in [100, 120] {
            let options = format!("-o {percent}-{run} --force --frequency {HIGH_FREQUENCY}");
            bench.run(
                &format!("kymo run {options} -- {program} {LONG_ROUNDS} {percent}"),
                &[],
            )?;
        }
    }
    let mut caught = 0.0;
    let mut misled = 0.0;
    for before in 0..LONG_RUNS {
        for after in 0..LONG_RUNS {
            let failures = failures(bench, &format!("100-{before}"), &format!("120-{after}"))?;
            let blamed = blamed_functions(&failures);
            caught += f64::from(blamed.contains(&"f3"));
            misled += f64::from(blamed.iter().any(|name| *name != "f3"));
        }
    }
    let measure =
        format!("`diff --fail-above 10` blames the one function that is 20% slower, {language}");
    let percent = |pairs: f64| 100.0 * pairs / (LONG_RUNS * LONG_RUNS) as f64;
    Ok([
        Row::new(&measure, percent(caught), "% of pairs").at_least(100.0),
        Row::new(
            "It blames another function too",
            percent(misled),
            "% of pairs",
        ),
    ])
}
