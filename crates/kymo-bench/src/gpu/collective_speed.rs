//! The section `gpu-collective`: the speed of Kymo's own Broadcast and AllGather with 8 ranks on one
//! GPU, beside a plain copy, and whether tuning picks the fastest algorithm (*tier*) for each size.
//! It needs nvcc, and 70 GB on the GPU.

use std::ops::RangeInclusive;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::collective_command::{TIERS, command, rows_written, size_list};
use crate::rounds::{median, minimum};
use crate::row::Row;
use crate::workbench::{Workbench, repository};

const RANKS: f64 = 8.0;
/// The sizes that are compared with a plain copy, as powers of two.
const LARGE_POWERS: RangeInclusive<u32> = 27..=32;
/// The sizes at which tuning is checked, as powers of two.
const TUNED_POWERS: RangeInclusive<u32> = 7..=28;
/// The largest size at which the low-latency tier, `ll`, is measured.
const MAX_LL_BYTES: u64 = 64 << 10;

/// Runs a collective, and returns its rows, with the times of the slowest rank.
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

/// Returns the microseconds of each cycle at one size. `placement` is `in_place` or `out_of_place`.
fn times(results: &[Value], size: u64, placement: &str) -> Vec<f64> {
    let rows = results.iter().filter(|row| row["size"] == size);
    rows.filter_map(|row| row[placement]["time_us"].as_f64())
        .collect()
}

/// Measures both collectives.
pub fn speed(bench: &Workbench) -> Result<Vec<Row>> {
    let sizes: Vec<_> = LARGE_POWERS.map(|power| 1u64 << power).collect();
    let source = repository("workloads/device_copy.cu");
    bench.run("nvcc -O2 -o device_copy", &[&source])?;
    let arguments = size_list(sizes.clone()).replace(',', " ");
    bench.run(&format!("./device_copy 20 {arguments}"), &[])?;
    let copy_rates = bench.printed_numbers()?;
    let mut rows = Vec::new();
    for (collective, tiers) in TIERS {
        rows.push(beside_copy(bench, collective, &sizes, &copy_rates)?);
        rows.push(after_tuning(bench, collective, tiers)?);
    }
    Ok(rows)
}

/// The GB/s of a collective and of a plain copy, at one size.
struct Rates {
    size: u64,
    own: f64,
    copy: f64,
}

/// Finds the size and the placement at which the default tier is furthest behind a plain copy.
fn beside_copy(
    bench: &Workbench,
    collective: &str,
    sizes: &[u64],
    copy_rates: &[f64],
) -> Result<Row> {
    let line = format!(
        "{collective} -n 10 -N 3 --sizes {}",
        size_list(sizes.to_vec())
    );
    let results = results(bench, &line)?;
    let mut all = Vec::new();
    for (&size, &copy) in sizes.iter().zip(copy_rates) {
        // In place, a result's worth of bytes is where it belongs already.
        for (placement, copies) in [("out_of_place", RANKS), ("in_place", RANKS - 1.0)] {
            let own = copies * size as f64 / median(times(&results, size, placement)) / 1e3;
            eprintln!("{collective} {size} B {placement}: {own:.0} GB/s, and a copy {copy:.0}");
            all.push(Rates { size, own, copy });
        }
    }
    let share = |rates: &Rates| rates.own / rates.copy;
    let Rates { size, own, copy } = all
        .into_iter()
        .min_by(|left, right| share(left).total_cmp(&share(right)))
        .context("no size was measured")?;
    let name = format!(
        "Delivered by {collective} at its worst size, {} MiB: {own:.0} GB/s, where a copy has {copy:.0}",
        size >> 20
    );
    Ok(Row::new(&name, 100.0 * own / copy, "%").at_least(80.0))
}

/// Finds the size at which the tuned tier is furthest behind the best one. Every tier is measured
/// anew, and the tuned choice is looked up among those times.
fn after_tuning(bench: &Workbench, collective: &str, tiers: &[&str]) -> Result<Row> {
    let sizes = TUNED_POWERS.map(|power| 1u64 << power);
    let start = format!("{collective} -O 0 -c 0");
    let line = format!("{start} --tune -n 1 --sizes {}", size_list(sizes.clone()));
    let chosen = results(bench, &line)?;
    let output = bench.text("stdout")?;
    eprint!("{}", output.split("# Tuned").next().unwrap_or_default());

    let mut by_tier = Vec::new();
    for &tier in tiers {
        let fitting = sizes
            .clone()
            .filter(|size| tier != "ll" || *size <= MAX_LL_BYTES);
        let line = format!(
            "{start} --tier {tier} -n 40 -N 5 --sizes {}",
            size_list(fitting)
        );
        by_tier.push(results(bench, &line)?);
    }

    let mut worst_ratio = 0.0;
    let mut worst_size = 0;
    for (size, row) in sizes.zip(chosen) {
        let fastest = |results: &Vec<Value>| minimum(times(results, size, "in_place"));
        let tier_times: Vec<_> = by_tier.iter().map(fastest).collect();
        eprintln!(
            "{collective} {size} B: {} of {tier_times:.1?} µs",
            row["tier"]
        );
        let choice = tiers
            .iter()
            .position(|tier| row["tier"] == *tier)
            .context("a tier is unknown")?;
        let ratio = tier_times[choice] / minimum(tier_times);
        if ratio > worst_ratio {
            worst_ratio = ratio;
            worst_size = size;
        }
    }
    let name = format!("Time of its tuned tier at its worst size, {worst_size} B");
    Ok(Row::new(&name, worst_ratio, "of the best's").at_most(1.1))
}
