//! How true the predictions of `kymo causal` are, beside Coz's, and what the experiments cost.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::row::Row;
use crate::workbench::{Workbench, median, repository, slowdowns};

const SPEEDUPS: [u32; 3] = [25, 50, 75];
const SECONDS: u32 = 29;
const CAUSAL: &str = "kymo causal -o run --force --progress run_round";

pub fn measure(bench: &Workbench) -> Result<Vec<Row>> {
    bench.compile("rounds", "-pthread")?;
    let mut rows = accuracy(bench)?;
    rows.extend(rankings(bench)?);
    rows.push(overhead(bench)?);
    Ok(rows)
}

fn accuracy(bench: &Workbench) -> Result<Vec<Row>> {
    let periods = || {
        let period = |it: u32| bench.inner_seconds(&format!("./rounds 0.3 {} 50", 100 - it));
        [0].into_iter()
            .chain(SPEEDUPS)
            .map(period)
            .collect::<Result<Vec<_>>>()
    };
    let real: [f64; 3] = slowdowns(&(0..15).map(|_| periods()).collect::<Result<Vec<_>>>()?);
    bench.run(&format!("{CAUSAL} -s 25,50,75 ./rounds {SECONDS}"), &[])?;
    let report = bench.report("run")?;
    let predicted = |function: &str, speedup: u32| {
        let mut all = report["causal"].as_array().into_iter().flatten();
        let own = all.find(|it| it["selection"] == function && it["virtual_speedup"] == speedup);
        own.and_then(|it| it["predicted_speedup"].as_f64())
            .context("a prediction is missing")
    };
    // Coz reads neither DWARF 5 nor GCC's extensions.
    bench.compile(
        "rounds",
        "-pthread -gdwarf-4 -gno-variable-location-views -DWITH_COZ",
    )?;
    let (mut rows, mut most) = (Vec::new(), 0.0f64);
    for (speedup, gain) in SPEEDUPS.into_iter().zip(real.map(|it| -it)) {
        let measure =
            format!("Error at {speedup}% for the long thread, which really gains {gain:.1}%");
        let error = (predicted("long_work", speedup)? - gain).abs();
        let peer = (coz_prediction(bench, speedup)? - gain).abs();
        rows.push(
            Row::new(&measure, error, "points")
                .peer("Coz", peer)
                .at_most(5.0),
        );
        most = most.max(predicted("short_work", speedup)?.abs());
    }
    rows.push(Row::new("Largest prediction for the short thread", most, "points").at_most(5.0));
    bench.compile("rounds", "-pthread")?;
    Ok(rows)
}

/// Coz is told the line and the speed-up, and has a third of Kymo's time for each.
fn coz_prediction(bench: &Workbench, speedup: u32) -> Result<f64> {
    let line = line_after("workloads/rounds.c", "long_work(")?;
    bench.remove("profile.coz")?;
    let options = format!("--fixed-line rounds.c:{line} --fixed-speedup");
    for speedup in [0, speedup] {
        bench.run(&format!("coz run {options} {speedup} --- ./rounds 5"), &[])?;
    }
    let (profile, mut sums, mut experiment) = (bench.text("profile.coz")?, BTreeMap::new(), None);
    for line in profile.lines() {
        let field = |key| {
            let text = line.split('\t').find_map(|it| it.strip_prefix(key))?;
            // Coz prints a duration as unsigned, even when its pauses exceed the time.
            text.parse::<u64>()
                .map(|it| it as i64 as f64)
                .or_else(|_| text.parse())
                .ok()
        };
        experiment = field("speedup=").zip(field("duration=")).or(experiment);
        if let Some(((speedup, duration), visits)) = experiment.zip(field("delta=")) {
            let sum = sums.entry(speedup > 0.0).or_insert([0.0; 2]);
            *sum = [sum[0] + duration, sum[1] + visits];
        }
    }
    let period = |is_faster| sums.get(&is_faster).map(|[time, visits]| time / visits);
    let (faster, baseline) = period(true)
        .zip(period(false))
        .context("Coz made no experiment")?;
    Ok(100.0 * (1.0 - faster / baseline))
}

/// The number of the line after the first that has `text`.
fn line_after(source: &str, text: &str) -> Result<usize> {
    let source = std::fs::read_to_string(repository(source))?;
    Ok(source
        .lines()
        .position(|it| it.contains(text))
        .context("the workload has changed")?
        + 2)
}

fn first(list: &Value, key: &str) -> String {
    list[0][key].as_str().unwrap_or_default().into()
}

fn rankings(bench: &Workbench) -> Result<Vec<Row>> {
    let top = |line: &str| {
        bench.run(&format!("{CAUSAL} -s 50 {line}"), &[])?;
        anyhow::Ok(first(&bench.report("run")?["causal"], "selection"))
    };
    bench.run("kymo run -o run --force ./rounds 2 100 10 background", &[])?;
    let hottest = first(&bench.report("run")?["samples"]["functions"], "name");
    let is_seen_through =
        hottest == "background_work" && top("./rounds 10 100 10 background")? == "long_work";

    let mut right = 0.0;
    for (compiler, file) in [
        ("cc -O2 -pthread -gdwarf-4", "rounds.c"),
        ("cc -O2 -pthread -gdwarf-5", "rounds.c"),
        ("rustc -O -g --edition 2024", "rounds.rs"),
    ] {
        let source = format!("workloads/{file}");
        bench.run(&format!("{compiler} -o built"), &[&repository(&source)])?;
        let wanted = format!("{file}:{}", line_after(&source, "long_work(")?);
        right += f64::from(top("-m line ./built 8")?.ends_with(&wanted));
    }
    Ok(vec![
        Row::new(
            "Programs whose hottest function is not ranked first, as it is off the critical path",
            is_seen_through.into(),
            "of 1",
        )
        .at_least(1.0),
        Row::new(
            "Right top lines, with DWARF 4, DWARF 5 and Rust",
            right,
            "of 3",
        )
        .at_least(3.0),
    ])
}

fn overhead(bench: &Workbench) -> Result<Row> {
    let mut percents = Vec::new();
    for _ in 0..21 {
        let alone = bench.inner_seconds("./rounds 1")?;
        percents.push(
            100.0 * (bench.inner_seconds(&format!("{CAUSAL} -s 0 ./rounds 1"))? / alone - 1.0),
        );
    }
    Ok(Row::new(
        "Slowdown, experiments at zero speed-up",
        median(percents),
        "%",
    )
    .at_most(5.0))
}
