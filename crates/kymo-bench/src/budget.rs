//! `--budget 5` on SQLite, as the time of the whole command.

use anyhow::{Result, ensure};

use crate::row::Row;
use crate::workbench::{Workbench, median, repository, slowdowns};

const ROUNDS: usize = 25;
/// The script is repeated until it takes this long.
const LEAST_SECONDS: f64 = 5.5;

pub fn measure(bench: &Workbench) -> Result<Vec<Row>> {
    let (shell, script) = (
        repository("target/tools/sqlite3"),
        format!(".read {}", repository("workloads/orders.sql")),
    );
    let once = [":memory:", &script, ".open :memory:"];
    let repeats = (LEAST_SECONDS / bench.run(&shell, &once)?.seconds).ceil() as usize;
    let command = [&[&shell, once[0]][..], &once[1..].repeat(repeats)].concat();
    let (mut rounds, mut longest_mean) = (Vec::new(), 0.0f64);
    for _ in 0..ROUNDS {
        let mut answers = Vec::new();
        let mut seconds = |line| {
            bench.remove("run")?;
            let seconds = bench.run(line, &command)?.seconds;
            let output = bench.text("stdout")?;
            answers.push(String::from_iter(
                output.lines().filter(|it| !it.starts_with("inner=")),
            ));
            anyhow::Ok(seconds)
        };
        let commands = [
            "env",
            "kymo run -o run --budget 5 --functions=^main$ --",
            "kymo run -o run --functions --budget 5 --",
        ];
        rounds.push(
            commands
                .map(&mut seconds)
                .into_iter()
                .collect::<Result<Vec<_>>>()?,
        );
        ensure!(
            answers.iter().all(|it| *it == answers[0]),
            "SQLite's answers changed"
        );
        let report = bench.report("run")?;
        ensure!(report["lost_events"] == 0, "events were lost");
        let means = report["unpatched"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|it| it["mean_ns"].as_f64());
        longest_mean = means.fold(longest_mean, f64::max);
    }
    let ([sampled, budgeted], alone) = (
        slowdowns(&rounds),
        median(rounds.iter().map(|it| it[0]).collect()),
    );
    // Other tenants only ever add time, so the fastest rounds show the cost without them.
    let fastest = [0, 1, 2].map(|index| {
        rounds
            .iter()
            .map(|it| it[index])
            .fold(f64::INFINITY, f64::min)
    });
    let [quiet_sampled, quiet_budgeted] = slowdowns(&[fastest.into()]);
    Ok(vec![
        Row::new(
            &format!("Slowdown, `--budget 5` on {alone:.1} s of SQLite"),
            budgeted,
            "%",
        )
        .limit("only `main` traced", sampled)
        .at_most(7.0),
        Row::new(
            &format!(
                "The same between the fastest rounds, on {:.1} s",
                fastest[0]
            ),
            quiet_budgeted,
            "%",
        )
        .limit("only `main` traced", quiet_sampled),
        Row::new(
            "Longest mean of an unpatched function",
            longest_mean / 1e3,
            "µs",
        )
        .at_most(100.0),
    ])
}
