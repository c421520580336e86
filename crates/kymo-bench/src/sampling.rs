//! Stack sampling of `deep.c`, beside `perf record --call-graph dwarf`.

use std::time::SystemTime;

use anyhow::{Context, Result, ensure};

use crate::row::Row;
use crate::workbench::{Workbench, best};

const KYMO: &str = "kymo run -o deep.kymo";
const PERF: &str = "perf record --call-graph dwarf -e cpu-clock -N -o perf.data";
/// About a second of spinning.
const DEEP: &str = "./deep 200 500";

pub fn measure(bench: &Workbench) -> Result<Vec<Row>> {
    bench.compile("deep", "-fomit-frame-pointer -DPAD=64")?;
    let inner = |tool: String| {
        bench.remove("deep.kymo")?;
        bench.remove("perf.data")?;
        bench.inner_seconds(format!("{tool} {DEEP}").trim_start())
    };
    let by_kymo = |rate: u32| {
        let seconds = inner(format!("{KYMO} --frequency {rate} --"))?;
        let samples = &bench.report("deep.kymo")?["samples"];
        // A figure counts only if it was not had by sampling less.
        let is_full = samples["total"].as_f64() > Some(0.9 * seconds * f64::from(rate));
        ensure!(is_full && samples["lost"] == 0, "samples are missing: {}", samples["total"]);
        Ok(seconds)
    };
    let by_perf = |rate: u32| inner(format!("{PERF} -F {rate} --"));
    let [alone, sampled @ ..] = best(9, || {
        Ok([
            inner(String::new())?,
            by_kymo(1000)?,
            by_perf(1000)?,
            by_kymo(10_000)?,
            by_perf(10_000)?,
        ])
    })?;
    let [usual, peer_usual, fast, peer_fast] =
        sampled.map(|seconds| 100.0 * (seconds / alone - 1.0));
    let mut rows = vec![
        Row::new("Slowdown, sampling at 1 kHz", usual, "%").peer("perf", peer_usual).at_most(2.0),
        Row::new("Slowdown, sampling at 10 kHz", fast, "%").within_peer("perf", peer_fast, 1.0),
    ];
    rows.extend(long_run(bench, (500.0 * 10.0 / alone) as u64)?);
    rows.push(whole_stacks(bench, 200, 64)?.at_least(99.9));
    rows.push(whole_stacks(bench, 500, 1024)?.at_least(99.0));
    Ok(rows)
}

/// Each sample's stack, as perf reads it.
fn perf_stacks(bench: &Workbench) -> Result<Vec<String>> {
    bench.run("perf script -i perf.data -F ip,sym --no-inline --max-stack 1000", &[])?;
    Ok(bench
        .text("stdout")?
        .split("\n\n")
        .filter(|it| !it.trim().is_empty())
        .map(Into::into)
        .collect())
}

fn long_run(bench: &Workbench, millions: u64) -> Result<[Row; 2]> {
    let script = format!("./deep 200 {millions} >&2; exec date +%s.%N");
    let seconds_after_exit = |tool: &str| {
        bench.run(&format!("{tool} -- sh -c"), &[&script])?;
        let now = SystemTime::UNIX_EPOCH.elapsed()?.as_secs_f64();
        anyhow::Ok(now - bench.text("stdout")?.trim().parse::<f64>()?)
    };
    bench.remove("deep.kymo")?;
    let summary = seconds_after_exit(KYMO)?;
    let peer_summary = seconds_after_exit(&format!("{PERF} -F 1000"))?
        + bench.seconds("perf report -i perf.data --stdio --no-inline")?;
    let samples = bench.report("deep.kymo")?["samples"]["total"].as_f64().context("no samples")?;
    let peer_bytes = bench.bytes("perf.data")? / perf_stacks(bench)?.len() as f64;
    Ok([
        Row::new("A sample on disk, 10 s run", bench.bytes("deep.kymo")? / samples, "B")
            .peer("perf", peer_bytes)
            .at_most(32.0),
        Row::new("From exit to summary, 10 s run", summary, "s")
            .peer("`perf report`", peer_summary)
            .at_most(0.3),
    ])
}

/// The share of the samples in `leaf` that reach `main`.
fn whole_stacks(bench: &Workbench, depth: u32, bytes: u32) -> Result<Row> {
    bench.compile("deep", &format!("-fomit-frame-pointer -DPAD={bytes}"))?;
    bench.run(&format!("{KYMO} --force -- ./deep {depth} 1500"), &[])?;
    bench.run("kymo export deep.kymo --format folded --force -o folded", &[])?;
    let folded = bench.text("folded")?;
    let folded = folded.lines().filter_map(|line| line.split_once(";leaf "));
    let own =
        share(folded.map(|(stack, count)| (stack.contains(";main;"), count.parse().unwrap_or(0))));
    bench.run(&format!("{PERF} -F 1000 -- ./deep {depth} 500"), &[])?;
    let stacks = perf_stacks(bench)?;
    let peer = share(
        stacks.iter().filter(|it| it.contains(" leaf\n")).map(|it| (it.contains(" main"), 1)),
    );
    Ok(Row::new(&format!("Whole stacks, {depth} frames of {bytes} B"), own, "%").peer("perf", peer))
}

fn share(counts: impl Iterator<Item = (bool, u64)>) -> f64 {
    let (some, all) = counts.fold((0, 0), |(some, all), (is_some, count)| {
        (some + u64::from(is_some) * count, all + count)
    });
    100.0 * some as f64 / all as f64
}
