//! Stack sampling of `deep.c`, beside `perf record --call-graph dwarf`.

use std::time::SystemTime;

use anyhow::{Context, Result, ensure};

use crate::row::Row;
use crate::workbench::{Workbench, median, slowdowns};

const KYMO: &str = "kymo run -o deep.kymo";
const BARE_PERF: &str = "perf record -e cpu-clock -N -B --no-bpf-event -o perf.data";
const PERF: &str = "perf record -e cpu-clock -N -B --no-bpf-event -o perf.data --call-graph dwarf";
/// Millions of turns: about a quarter of a second.
const SHORT: u32 = 150;
const ROUNDS: usize = 61;

/// The seconds alone, and then at each rate with Kymo, with perf, and with samples without stacks.
fn round(bench: &Workbench, cpu: u32) -> Result<Vec<f64>> {
    let inner = |tool: String| {
        bench.remove("perf.data")?;
        bench.inner_seconds(format!("{tool} taskset -c {cpu} ./deep 200 {SHORT}").trim_start())
    };
    let alone = inner(String::new())?;
    let mut sampled = vec![alone];
    for rate in [1000.0, 10_000.0] {
        sampled.push(inner(format!("{KYMO} --force --frequency {rate} --"))?);
        let samples = &bench.report("deep.kymo")?["samples"];
        // A figure counts only if it was not had by sampling less.
        let is_full = samples["total"].as_f64() > Some(0.5 * alone * rate) && samples["lost"] == 0;
        ensure!(
            is_full,
            "samples are missing: {} in {alone} s",
            samples["total"]
        );
        for perf in [PERF, BARE_PERF] {
            sampled.push(inner(format!("{perf} -F {rate} --"))?);
        }
    }
    Ok(sampled)
}

pub fn measure(bench: &Workbench) -> Result<Vec<Row>> {
    const LIMIT: &str = "interrupts alone";
    bench.compile("deep", "-fomit-frame-pointer -DPAD=64")?;
    // CPUs differ in speed, so the workload keeps to one.
    // SAFETY: it takes no arguments.
    let cpu = unsafe { libc::sched_getcpu() } as u32;
    let rounds = (0..ROUNDS)
        .map(|_| round(bench, cpu))
        .collect::<Result<Vec<_>>>()?;
    let [usual, peer_usual, bare_usual, fast, peer_fast, bare_fast] = slowdowns(&rounds);
    let alone = median(rounds.iter().map(|it| it[0]).collect());
    let mut rows = vec![
        Row::new("Slowdown, sampling at 1 kHz", usual, "%")
            .peer("perf", peer_usual)
            .limit(LIMIT, bare_usual)
            .at_most(2.0),
        Row::new("Slowdown, sampling at 10 kHz", fast, "%")
            .within_peer("perf", peer_fast, 1.0)
            .limit(LIMIT, bare_fast),
    ];
    rows.extend(long_run(bench, (f64::from(SHORT) * 10.0 / alone) as u64)?);
    rows.push(whole_stacks(bench, 200, 64)?.at_least(99.9));
    rows.push(whole_stacks(bench, 500, 1024)?.at_least(99.0));
    Ok(rows)
}

/// Each sample's stack, as perf reads it.
fn perf_stacks(bench: &Workbench) -> Result<Vec<String>> {
    bench.run(
        "perf script -i perf.data -F ip,sym --no-inline --max-stack 1000",
        &[],
    )?;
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
    let samples = bench.report("deep.kymo")?["samples"]["total"]
        .as_f64()
        .context("no samples")?;
    let peer_bytes = bench.bytes("perf.data")? / perf_stacks(bench)?.len() as f64;
    Ok([
        Row::new(
            "A sample on disk, 10 s run",
            bench.bytes("deep.kymo")? / samples,
            "B",
        )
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
    bench.run(
        "kymo export deep.kymo --format folded --force -o folded",
        &[],
    )?;
    let folded = bench.text("folded")?;
    let folded = folded.lines().filter_map(|line| line.split_once(";leaf "));
    let own =
        share(folded.map(|(stack, count)| (stack.contains(";main;"), count.parse().unwrap_or(0))));
    bench.run(&format!("{PERF} -F 1000 -- ./deep {depth} 500"), &[])?;
    let stacks = perf_stacks(bench)?;
    let peer = share(
        stacks
            .iter()
            .filter(|it| it.contains(" leaf\n"))
            .map(|it| (it.contains(" main"), 1)),
    );
    Ok(Row::new(
        &format!("Whole stacks, {depth} frames of {bytes} B"),
        own,
        "%",
    )
    .peer("perf", peer))
}

fn share(counts: impl Iterator<Item = (bool, u64)>) -> f64 {
    let (some, all) = counts.fold((0, 0), |(some, all), (is_some, count)| {
        (some + u64::from(is_some) * count, all + count)
    });
    100.0 * some as f64 / all as f64
}
