//! The section `causal`: how true the predictions of `kymo causal` are, and what making them costs.
//!
//! A causal profiler predicts how much a program would gain if one piece of its code were faster.
//! The workload, `rounds.c`, has a long and a short thread that meet after every round. It can
//! really be made faster, which gives the truth. The peer is Coz.

use anyhow::{Context, Result, ensure};

use crate::json::{list, text};
use crate::rounds::{median, percent_above, repeat, slowdowns};
use crate::row::Row;
use crate::workbench::{Workbench, repository};

/// The speed-ups in percent whose gains are predicted.
const SPEEDUPS: [u32; 3] = [25, 50, 75];
/// For how long Kymo may experiment.
const SECONDS: u32 = 29;
const CAUSAL: &str = "kymo causal -o run --force --progress run_round";

/// Measures the predictions' errors, the rankings, and the overhead.
pub fn measure(bench: &Workbench) -> Result<Vec<Row>> {
    bench.compile("rounds", "-pthread")?;
    let mut rows = accuracy(bench)?;
    rows.extend(rankings(bench)?);
    rows.push(overhead(bench)?);
    Ok(rows)
}

/// Returns the percent by which a round gets shorter when the long thread really does less work.
fn real_gains(bench: &Workbench) -> Result<[f64; SPEEDUPS.len()]> {
    let period = |speedup| bench.inner_seconds(&format!("./rounds 0.3 {} 50", 100 - speedup));
    let rounds = repeat(15, || {
        let mut periods = vec![period(0)?];
        for speedup in SPEEDUPS {
            periods.push(period(speedup)?);
        }
        Ok(periods)
    })?;
    Ok(slowdowns(&rounds).map(|slowdown| -slowdown))
}

fn accuracy(bench: &Workbench) -> Result<Vec<Row>> {
    let gains = real_gains(bench)?;
    bench.run(&format!("{CAUSAL} -s 25,50,75 ./rounds {SECONDS}"), &[])?;
    let report = bench.report("run")?;
    let predicted = |function: &str, speedup: u32| {
        list(&report, "causal")
            .find(|row| row["selection"] == function && row["virtual_speedup"] == speedup)
            .and_then(|row| row["predicted_speedup"].as_f64())
            .context("a prediction is missing")
    };
    // Coz reads neither DWARF 5 nor GCC's extensions.
    bench.compile(
        "rounds",
        "-pthread -gdwarf-4 -gno-variable-location-views -DWITH_COZ",
    )?;
    let mut rows = Vec::new();
    let mut largest = 0.0f64;
    for (speedup, gain) in SPEEDUPS.into_iter().zip(gains) {
        let measure =
            format!("Error at {speedup}% for the long thread, which really gains {gain:.1}%");
        let error = (predicted("long_work", speedup)? - gain).abs();
        let peer = (coz_prediction(bench, speedup)? - gain).abs();
        rows.push(
            Row::new(&measure, error, "points")
                .peer("Coz", peer)
                .at_most(5.0),
        );
        largest = largest.max(predicted("short_work", speedup)?.abs());
    }
    rows.push(Row::new("Largest prediction for the short thread", largest, "points").at_most(5.0));
    bench.compile("rounds", "-pthread")?;
    Ok(rows)
}

/// Runs Coz, which is told the line and the speed-up, and has a third of Kymo's time for each.
fn coz_prediction(bench: &Workbench, speedup: u32) -> Result<f64> {
    let line = line_after("workloads/rounds.c", "long_work(")?;
    bench.remove("profile.coz")?;
    let options = format!("--fixed-line rounds.c:{line} --fixed-speedup");
    for speedup in [0, speedup] {
        bench.run(&format!("coz run {options} {speedup} --- ./rounds 5"), &[])?;
    }
    coz_gain(&bench.text("profile.coz")?)
}

/// The sums over some of Coz's experiments.
#[derive(Default)]
struct CozTotals {
    experiments: u32,
    duration: f64,
    visits: f64,
}

/// Returns the gain in percent that a profile of Coz's predicts. A line with an experiment's
/// speed-up and duration is followed by one with the visits to the progress point.
fn coz_gain(profile: &str) -> Result<f64> {
    let mut baseline = CozTotals::default();
    let mut faster = CozTotals::default();
    let mut experiment = None;
    for line in profile.lines() {
        let field = |key| coz_field(line, key);
        experiment = field("speedup=").zip(field("duration=")).or(experiment);
        if let (Some((speedup, duration)), Some(visits)) = (experiment, field("delta=")) {
            let totals = if speedup > 0.0 {
                &mut faster
            } else {
                &mut baseline
            };
            totals.experiments += 1;
            totals.duration += duration;
            totals.visits += visits;
        }
    }
    ensure!(
        baseline.experiments > 0 && faster.experiments > 0,
        "Coz made no experiment"
    );
    let period = |totals: CozTotals| totals.duration / totals.visits;
    Ok(100.0 * (1.0 - period(faster) / period(baseline)))
}

fn coz_field(line: &str, key: &str) -> Option<f64> {
    let value = line.split('\t').find_map(|field| field.strip_prefix(key))?;
    // Coz prints a duration as unsigned, even when its pauses exceed the time.
    match value.parse::<u64>() {
        Ok(unsigned) => Some(unsigned as i64 as f64),
        Err(_) => value.parse().ok(),
    }
}

/// Returns the number, from one, of the line after the first that has `text`.
fn line_after(source: &str, text: &str) -> Result<usize> {
    let source = std::fs::read_to_string(repository(source))?;
    let index = source.lines().position(|line| line.contains(text));
    Ok(index.context("the workload has changed")? + 2)
}

fn rankings(bench: &Workbench) -> Result<Vec<Row>> {
    let ranked_first = |line: &str| {
        bench.run(&format!("{CAUSAL} -s 50 {line}"), &[])?;
        anyhow::Ok(text(&bench.report("run")?["causal"][0]["selection"]).to_owned())
    };
    bench.run("kymo run -o run --force ./rounds 2 100 10 background", &[])?;
    let sampled = bench.report("run")?;
    let is_seen_through = sampled["samples"]["functions"][0]["name"] == "background_work"
        && ranked_first("./rounds 10 100 10 background")? == "long_work";

    let mut right = 0.0;
    for (compiler, file) in [
        ("cc -O2 -pthread -gdwarf-4", "rounds.c"),
        ("cc -O2 -pthread -gdwarf-5", "rounds.c"),
        ("rustc -O -g --edition 2024", "rounds.rs"),
    ] {
        let source = format!("workloads/{file}");
        bench.run(&format!("{compiler} -o built"), &[&repository(&source)])?;
        let wanted = format!("{file}:{}", line_after(&source, "long_work(")?);
        right += f64::from(ranked_first("-m line ./built 8")?.ends_with(&wanted));
    }
    let off_path =
        "Programs whose hottest function is not ranked first, as it is off the critical path";
    let lines = "Right top lines, with DWARF 4, DWARF 5 and Rust";
    Ok(vec![
        Row::new(off_path, is_seen_through.into(), "of 1").at_least(1.0),
        Row::new(lines, right, "of 3").at_least(3.0),
    ])
}

fn overhead(bench: &Workbench) -> Result<Row> {
    let percents = repeat(21, || {
        let alone = bench.inner_seconds("./rounds 1")?;
        let profiled = bench.inner_seconds(&format!("{CAUSAL} -s 0 ./rounds 1"))?;
        Ok(percent_above(profiled, alone))
    })?;
    let measure = "Slowdown, experiments at zero speed-up";
    Ok(Row::new(measure, median(percents), "%").at_most(5.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn coz_gains_compare_the_time_between_visits() {
        let profile = "experiment\tspeedup=0.00\tduration=1000\npoint\tdelta=10\n\
                       experiment\tspeedup=0.50\tduration=1500\npoint\tdelta=20\n";
        assert_eq!(coz_gain(profile).unwrap(), 25.0);
        assert!(coz_gain("").is_err());
    }
}
