//! The section `budget`: how much `kymo run --functions --budget 5` slows down SQLite's shell.
//!
//! With a budget, Kymo stops tracing the functions whose probes cost the most, until the overhead
//! is within so many percent. The times are those of the whole command.

use anyhow::{Result, ensure};

use crate::json::list;
use crate::rounds::{column, median, minimum, slowdowns};
use crate::row::Row;
use crate::workbench::{Workbench, repository};

const ROUNDS: usize = 25;
/// The SQL script is repeated until it takes this long.
const MIN_SECONDS: f64 = 5.5;
/// What SQLite is run under in each round: nothing, Kymo with next to no tracing, and the budget.
const WRAPPERS: [&str; 3] = [
    "env",
    "kymo run -o run --budget 5 --functions=^main$ --",
    "kymo run -o run --functions --budget 5 --",
];

/// Measures the slowdown, and how long the functions are that the budget gave up.
pub fn measure(bench: &Workbench) -> Result<Vec<Row>> {
    let shell = repository("target/tools/sqlite3");
    let script = format!(".read {}", repository("workloads/orders.sql"));
    let once = bench.run(&shell, &[":memory:", &script, ".open :memory:"])?;
    let repeats = (MIN_SECONDS / once.seconds).ceil() as usize;
    let mut command = vec![&shell, ":memory:"];
    command.extend([&script, ".open :memory:"].repeat(repeats));

    let mut rounds = Vec::new();
    let mut longest_mean_ns = 0.0f64;
    for _ in 0..ROUNDS {
        rounds.push(round(bench, &command)?);
        let report = bench.report("run")?;
        ensure!(report["lost_events"] == 0, "events were lost");
        let means = list(&report, "unpatched").filter_map(|function| function["mean_ns"].as_f64());
        longest_mean_ns = means.fold(longest_mean_ns, f64::max);
    }

    let [sampled, budgeted] = slowdowns(&rounds);
    let alone = median(column(&rounds, 0));
    let typical = format!("Slowdown, `--budget 5` on {alone:.1} s of SQLite");
    // Other tenants only ever add time, so the fastest rounds show the cost without them.
    let fastest = [0, 1, 2].map(|index| minimum(column(&rounds, index)));
    let [quiet_sampled, quiet_budgeted] = slowdowns(&[fastest.into()]);
    let quiet = format!(
        "The same between the fastest rounds, on {:.1} s",
        fastest[0]
    );
    let longest_mean = longest_mean_ns / 1e3;
    Ok(vec![
        Row::new(&typical, budgeted, "%")
            .limit("only `main` traced", sampled)
            .at_most(7.0),
        Row::new(&quiet, quiet_budgeted, "%").limit("only `main` traced", quiet_sampled),
        Row::new("Longest mean of an unpatched function", longest_mean, "µs").at_most(100.0),
    ])
}

/// Returns the seconds of `command` under each of [`WRAPPERS`], which must not change its output.
fn round(bench: &Workbench, command: &[&str]) -> Result<Vec<f64>> {
    let mut seconds = Vec::new();
    let mut answers = Vec::new();
    for wrapper in WRAPPERS {
        bench.remove("run")?;
        seconds.push(bench.run(wrapper, command)?.seconds);
        let output = bench.text("stdout")?;
        let lines = output.lines().filter(|line| !line.starts_with("inner="));
        answers.push(lines.collect::<String>());
    }
    ensure!(
        answers.iter().all(|answer| *answer == answers[0]),
        "SQLite's answers changed"
    );
    Ok(seconds)
}
