//! The speed of `kymo collective` with 8 ranks on one GPU. It needs nvcc, and 70 GB on the GPU.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::row::Row;
use crate::workbench::{Workbench, median, repository};

const RANKS: f64 = 8.0;
const LARGE_POWERS: std::ops::RangeInclusive<u32> = 27..=32;
const TUNED_POWERS: std::ops::RangeInclusive<u32> = 7..=28;
const MAX_LL_BYTES: u64 = 64 << 10;
pub const TIERS: [(&str, &[&str]); 2] = [
    ("broadcast", &["ll", "direct", "flat", "scatter", "ring"]),
    ("allgather", &["direct", "flat"]),
];

/// On the first GPU, with its results in `out.json`, and only the thresholds that this folder has.
pub fn command(bench: &Workbench, line: &str) -> Result<Command> {
    let mut command = bench.command(
        &format!("kymo collective {line} --transport cuda -J out.json"),
        &[],
    )?;
    let visible = std::env::var("CUDA_VISIBLE_DEVICES").unwrap_or("0".into());
    command.env(
        "CUDA_VISIBLE_DEVICES",
        visible.split(',').next().unwrap_or_default(),
    );
    Ok(command)
}

pub fn rows_written(bench: &Workbench) -> Result<Vec<Value>> {
    let json: Value = serde_json::from_str(&bench.text("out.json")?)?;
    json["results"]
        .as_array()
        .cloned()
        .context("there are no results")
}

fn results(bench: &Workbench, line: &str) -> Result<Vec<Value>> {
    let status = command(bench, &format!("{line} --ranks {RANKS} -a 3"))?.status()?;
    ensure!(
        status.success(),
        "{line}: {}{}",
        bench.text("stdout")?,
        bench.text("stderr")?
    );
    rows_written(bench)
}

pub fn list(sizes: impl IntoIterator<Item = u64>) -> String {
    Vec::from_iter(sizes.into_iter().map(|it| it.to_string())).join(",")
}

/// In microseconds, one for each cycle.
fn times(results: &[Value], size: u64, placement: &str) -> Vec<f64> {
    let rows = results.iter().filter(|it| it["size"] == size);
    rows.filter_map(|it| it[placement]["time_us"].as_f64())
        .collect()
}

pub fn speed(bench: &Workbench) -> Result<Vec<Row>> {
    let sizes = Vec::from_iter(LARGE_POWERS.map(|it| 1u64 << it));
    bench.run(
        "nvcc -O2 -o device_copy",
        &[&repository("workloads/device_copy.cu")],
    )?;
    bench.run(
        &format!("./device_copy 20 {}", list(sizes.clone()).replace(',', " ")),
        &[],
    )?;
    let plain = bench
        .text("stdout")?
        .lines()
        .map(str::parse)
        .collect::<Result<Vec<f64>, _>>()?;
    let mut rows = Vec::new();
    for (collective, tiers) in TIERS {
        rows.push(beside_copy(bench, collective, &sizes, &plain)?);
        rows.push(after_tuning(bench, collective, tiers)?);
    }
    Ok(rows)
}

/// The size and the placement at which the default tier is furthest behind.
fn beside_copy(bench: &Workbench, collective: &str, sizes: &[u64], plain: &[f64]) -> Result<Row> {
    let results = results(
        bench,
        &format!("{collective} -n 10 -N 3 --sizes {}", list(sizes.to_vec())),
    )?;
    let mut all = Vec::new();
    for (&size, &plain) in sizes.iter().zip(plain) {
        // In place, a result's worth of bytes is where it belongs already.
        for (placement, copies) in [("out_of_place", RANKS), ("in_place", RANKS - 1.0)] {
            let own = copies * size as f64 / median(times(&results, size, placement)) / 1e3;
            eprintln!("{collective} {size} B {placement}: {own:.0} GB/s, and a copy {plain:.0}");
            all.push((own, plain, size));
        }
    }
    let worst = all
        .into_iter()
        .min_by(|a, b| (a.0 / a.1).total_cmp(&(b.0 / b.1)));
    let (own, plain, size) = worst.context("no size was measured")?;
    let name = format!(
        "Delivered by {collective} at its worst size, {} MiB: {own:.0} GB/s, where a copy has {plain:.0}",
        size >> 20
    );
    Ok(Row::new(&name, 100.0 * own / plain, "%").at_least(80.0))
}

/// Every tier is measured anew, and the tuned choice is looked up among those times.
fn after_tuning(bench: &Workbench, collective: &str, tiers: &[&str]) -> Result<Row> {
    let sizes = TUNED_POWERS.map(|it| 1u64 << it);
    let line = format!("{collective} -O 0 -c 0");
    let chosen = results(
        bench,
        &format!("{line} --tune -n 1 --sizes {}", list(sizes.clone())),
    )?;
    eprint!(
        "{}",
        bench
            .text("stdout")?
            .split("# Tuned")
            .next()
            .unwrap_or_default()
    );
    let measure = |tier: &&str| {
        let own = list(
            sizes
                .clone()
                .filter(|it| *tier != "ll" || *it <= MAX_LL_BYTES),
        );
        results(
            bench,
            &format!("{line} --tier {tier} -n 40 -N 5 --sizes {own}"),
        )
    };
    let measured = tiers.iter().map(measure).collect::<Result<Vec<_>>>()?;
    let least = |times: Vec<f64>| times.into_iter().fold(f64::INFINITY, f64::min);
    let mut worst = (0.0, 0);
    for (size, row) in sizes.zip(chosen) {
        let all = Vec::from_iter(measured.iter().map(|it| least(times(it, size, "in_place"))));
        eprintln!("{collective} {size} B: {} of {all:.1?} µs", row["tier"]);
        let choice = tiers
            .iter()
            .position(|it| row["tier"] == *it)
            .context("a tier is unknown")?;
        let excess = all[choice] / least(all);
        if excess > worst.0 {
            worst = (excess, size);
        }
    }
    let name = format!("Time of its tuned tier at its worst size, {} B", worst.1);
    Ok(Row::new(&name, worst.0, "of the best's").at_most(1.1))
}
