//! CUDA tracing beside Nsight Systems and bare CUPTI. It needs a GPU, nvcc, nsys and PyTorch.

use std::collections::BTreeMap;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::row::Row;
use crate::workbench::{Workbench, median, repository};

const NSYS: &str = "nsys profile -t cuda,nvtx -s none --cpuctxsw=none -f true -o peer";
const BARE: &str = "env CUDA_INJECTION64_PATH=./bare.so";
pub const UNSAMPLED: &str = "kymo run --force -o run --no-sample --";
pub const DEFAULTS: &str = "kymo run --force -o run --";
const LAUNCHES: u64 = 100_000;
const LAUNCH_ROUNDS: usize = 7;
const TRAINING_ROUNDS: usize = 7;
const STACK_ROUNDS: usize = 9;
const GIGABYTES: f64 = 40.0;

pub fn compile(bench: &Workbench, source: &str, flags: &str) -> Result<()> {
    bench
        .run(
            &format!("nvcc -O2 -arch=native {flags}"),
            &[&repository(&format!("workloads/{source}"))],
        )
        .map(drop)
}

/// The figure that a workload prints after `key`.
pub fn printed(bench: &Workbench, key: &str) -> Result<f64> {
    let output = bench.text("stdout")?;
    let value = output
        .split_once(key)
        .and_then(|(_, rest)| rest.split_whitespace().next());
    Ok(value
        .with_context(|| format!("the workload gave no {key}"))?
        .parse()?)
}

/// The median without a tool, and by how much that with each tool exceeds it. They take turns.
pub fn added<const N: usize>(
    rounds: usize,
    tools: [&str; N],
    mut measure: impl FnMut(&str) -> Result<f64>,
) -> Result<(f64, [f64; N])> {
    let round = |_| {
        let figures = ["env"]
            .into_iter()
            .chain(tools)
            .map(&mut measure)
            .collect::<Result<Vec<_>>>()?;
        eprintln!("{figures:?}");
        Ok(figures)
    };
    let rounds = (0..rounds).map(round).collect::<Result<Vec<_>>>()?;
    let column = |index: usize| median(rounds.iter().map(|it| it[index]).collect());
    Ok((
        column(0),
        std::array::from_fn(|index| column(index + 1) - column(0)),
    ))
}

pub fn list<'a>(report: &'a Value, key: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    report[key].as_array().into_iter().flatten()
}

pub fn launches(bench: &Workbench) -> Result<Vec<Row>> {
    compile(bench, "launch.cu", "-o launch")?;
    compile(bench, "memory.cu", "-o memory")?;
    compile(
        bench,
        "bare_cupti.c",
        "-o bare.so -shared -Xcompiler -fPIC -lcupti",
    )?;
    let microseconds = |tool: &str| {
        bench.run(&format!("{tool} ./launch empty {LAUNCHES}"), &[])?;
        let figure = printed(bench, "us_per_launch=")?;
        ensure!(
            !tool.starts_with("kymo") || bench.report("run")?["kernels"][0]["calls"] == LAUNCHES,
            "kernels were lost"
        );
        Ok(figure)
    };
    let (alone, [bare, nsys, unsampled, defaults]) = added(
        LAUNCH_ROUNDS,
        [BARE, NSYS, UNSAMPLED, DEFAULTS],
        microseconds,
    )?;

    bench.run(&format!("{DEFAULTS} ./memory upload {GIGABYTES}"), &[])?;
    let report = bench.report("run")?;
    let received = list(&report, "counters")
        .find(|it| it["name"] == "device_pcie_rx_bytes")
        .and_then(|it| it["total"].as_f64());
    let excess =
        100.0 * (received.context("PCIe's bytes were not counted")? / 1e9 / GIGABYTES - 1.0);
    Ok(vec![
        Row::new(
            &format!("Added to a launch of {alone:.2} µs, `--no-sample`"),
            unsampled,
            "µs",
        )
        .within_peer("nsys", nsys, 1.0)
        .within_limit("bare CUPTI", bare, 1.1),
        Row::new("The same with the defaults", defaults, "µs").within_peer("nsys", nsys, 1.0),
        Row::new(
            &format!("PCIe's counter beyond {GIGABYTES} GB of copies"),
            excess,
            "%",
        )
        .within(10.0),
    ])
}

pub fn training(bench: &Workbench) -> Result<Vec<Row>> {
    let (script, mut delays) = (repository("workloads/train.py"), Vec::new());
    let milliseconds = |tool: &str| {
        bench.run(
            &format!("{tool} sh -ec"),
            &["python3 \"$0\"; date +ended=%s.%N", &script],
        )?;
        let delay = SystemTime::UNIX_EPOCH.elapsed()?.as_secs_f64() - printed(bench, "ended=")?;
        eprintln!("{delay:.3} s after the exit: {tool}");
        delays.extend(tool.starts_with("kymo").then_some(delay));
        printed(bench, "ms_per_step=")
    };
    let (alone, [nsys, unsampled, defaults]) =
        added(TRAINING_ROUNDS, [NSYS, UNSAMPLED, DEFAULTS], milliseconds)?;
    Ok(vec![
        Row::new(
            &format!("Added to a training step of {alone:.1} ms, `--no-sample`"),
            unsampled,
            "ms",
        )
        .within_peer("nsys", nsys, 0.6),
        Row::new("The same with the defaults", defaults, "ms").within_peer("nsys", nsys, 1.0),
        Row::new(
            "From exit to summary, the slowest",
            delays.into_iter().fold(0.0, f64::max),
            "s",
        )
        .at_most(1.0),
    ])
}

pub fn python(bench: &Workbench) -> Result<Vec<Row>> {
    /// It is in the script, so the command needs only to differ from the others.
    const PEER: &str = "env --";
    let [script, neighbours] =
        ["train.py", "neighbours.py"].map(|it| repository(&format!("workloads/{it}")));
    let milliseconds = |tool: &str| {
        let words: &[&str] = if tool == PEER {
            &[&neighbours, "stacks", &script]
        } else {
            &[&script]
        };
        bench.run(&format!("{tool} python3"), words)?;
        printed(bench, "ms_per_step=")
    };
    let (alone, [peer, own]) = added(
        STACK_ROUNDS,
        [PEER, "kymo run --force -o run --launch-stacks --"],
        milliseconds,
    )?;
    let report = bench.report("run")?;
    let time = |key, is_wanted: &dyn Fn(&str) -> bool| {
        let has = |it: &&Value| {
            it["stack"]
                .as_array()
                .is_none_or(|all| all.iter().filter_map(Value::as_str).any(is_wanted))
        };
        list(&report, key)
            .filter(has)
            .filter_map(|it| it["total_ns"].as_f64())
            .sum::<f64>()
    };
    // The only ranges are backward operators, whose thread has no Python frames. So nothing counts twice.
    let placed = time("gpu_by_stack", &|it| it == "<module>") + time("gpu_by_range", &|_| true);
    let all = time("kernels", &|_| true) + time("copies", &|_| true);
    Ok(vec![
        Row::new(
            &format!("Added to a step of {alone:.1} ms, `--launch-stacks`"),
            own,
            "ms",
        )
        .within_peer("torch.profiler with stacks", peer, 0.333),
        Row::new(
            "GPU time under a Python line, or a named backward operator",
            100.0 * placed / all,
            "%",
        )
        .at_least(95.0),
    ])
}

pub fn agreement(bench: &Workbench) -> Result<Vec<Row>> {
    let script = repository("workloads/train.py");
    bench.run(&format!("{UNSAMPLED} python3"), &[&script])?;
    let report = bench.report("run")?;
    let own = list(&report, "kernels").filter_map(|it| {
        Some((
            it["name"].as_str()?,
            [it["calls"].as_u64()?, it["total_ns"].as_u64()?],
        ))
    });
    bench.run(
        "python3",
        &[&repository("workloads/neighbours.py"), "kernels", &script],
    )?;
    let peer: BTreeMap<String, [u64; 2]> =
        serde_json::from_str(bench.text("stdout")?.lines().last().unwrap_or_default())?;
    let ((own, own_ns), (peer, peer_ns)) = (
        tally(own),
        tally(peer.iter().map(|(name, it)| (&**name, *it))),
    );
    let same = own
        .iter()
        .zip(&peer)
        .filter(|(own, peer)| own == peer)
        .count();
    let calls: u64 = peer.iter().map(|(_, calls)| calls).sum();
    Ok(vec![
        Row::new(
            &format!(
                "Kernels with torch.profiler's count, of {} with {calls} calls",
                peer.len()
            ),
            100.0 * same as f64 / own.len().max(peer.len()) as f64,
            "%",
        )
        .at_least(100.0),
        Row::new(
            "Kernel time beyond torch.profiler's",
            100.0 * (own_ns / peer_ns - 1.0),
            "%",
        )
        .within(3.0),
    ])
}

/// Each kernel's calls, in order, and their time. Demanglers spell template arguments differently,
/// so a kernel goes by what comes before them.
fn tally<'a>(kernels: impl Iterator<Item = (&'a str, [u64; 2])>) -> (Vec<(&'a str, u64)>, f64) {
    let (mut calls, times): (Vec<_>, Vec<_>) = kernels
        .map(|(name, [calls, time])| ((name.split('<').next().unwrap_or(name), calls), time as f64))
        .unzip();
    calls.sort_unstable();
    (calls, times.iter().sum())
}
