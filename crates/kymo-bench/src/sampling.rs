//! The section `sampling`: what stack sampling costs in time and on disk, and how many deep stacks
//! come out whole. The workload, `deep.c`, spins in `leaf` below a chosen number of frames. The
//! peer is `perf record --call-graph dwarf`.

use std::time::SystemTime;

use anyhow::{Context, Result, ensure};

use crate::rounds::{column, median, repeat, slowdowns};
use crate::row::Row;
use crate::workbench::Workbench;

const KYMO: &str = "kymo run -o deep.kymo";
/// perf without stacks, which shows the cost of the interrupts alone.
const BARE_PERF: &str = "perf record -e cpu-clock -N -B --no-bpf-event -o perf.data";
const PERF: &str = "perf record -e cpu-clock -N -B --no-bpf-event -o perf.data --call-graph dwarf";
/// The millions of turns of a short run, which take about a quarter of a second.
const SHORT: u32 = 150;
const ROUNDS: usize = 61;

/// Returns the workload's seconds alone, and then at each rate with Kymo, perf and bare perf.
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

/// Measures the slowdown at two rates, a long run, and two depths of stack.
pub fn measure(bench: &Workbench) -> Result<Vec<Row>> {
    const LIMIT: &str = "interrupts alone";
    bench.compile("deep", "-fomit-frame-pointer -DPAD=64")?;
    // CPUs differ in speed, so the workload keeps to one.
    // SAFETY: `sched_getcpu` takes no arguments, and touches no memory of ours.
    let cpu = unsafe { libc::sched_getcpu() } as u32;
    let rounds = repeat(ROUNDS, || round(bench, cpu))?;
    let [usual, peer_usual, bare_usual, fast, peer_fast, bare_fast] = slowdowns(&rounds);
    let alone = median(column(&rounds, 0));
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

/// Returns each sample's stack as `perf script` prints it, with a line for each frame.
fn perf_stacks(bench: &Workbench) -> Result<Vec<String>> {
    bench.run(
        "perf script -i perf.data -F ip,sym --no-inline --max-stack 1000",
        &[],
    )?;
    Ok(bench
        .text("stdout")?
        .split("\n\n")
        .filter(|stack| !stack.trim().is_empty())
        .map(Into::into)
        .collect())
}

/// Measures the disk space of a sample, and the wait for the summary after the program's exit.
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

/// Measures the share of the samples in `leaf` that reach `main`, through `depth` frames of `bytes`.
fn whole_stacks(bench: &Workbench, depth: u32, bytes: u32) -> Result<Row> {
    bench.compile("deep", &format!("-fomit-frame-pointer -DPAD={bytes}"))?;
    bench.run(&format!("{KYMO} --force -- ./deep {depth} 1500"), &[])?;
    bench.run(
        "kymo export deep.kymo --format folded --force -o folded",
        &[],
    )?;
    let mut own = StackCounts::default();
    for line in bench.text("folded")?.lines() {
        if let Some((callers, count)) = line.split_once(";leaf ") {
            own.add(callers.contains(";main;"), count.parse().unwrap_or(0));
        }
    }

    bench.run(&format!("{PERF} -F 1000 -- ./deep {depth} 500"), &[])?;
    let mut peer = StackCounts::default();
    for stack in perf_stacks(bench)? {
        if stack.contains(" leaf\n") {
            peer.add(stack.contains(" main"), 1);
        }
    }
    let measure = format!("Whole stacks, {depth} frames of {bytes} B");
    Ok(Row::new(&measure, own.percent_whole(), "%").peer("perf", peer.percent_whole()))
}

/// How many samples there are, and how many of them have their whole stack.
#[derive(Default)]
struct StackCounts {
    all: u64,
    whole: u64,
}

impl StackCounts {
    fn add(&mut self, is_whole: bool, samples: u64) {
        self.all += samples;
        if is_whole {
            self.whole += samples;
        }
    }

    fn percent_whole(&self) -> f64 {
        100.0 * self.whole as f64 / self.all as f64
    }
}
