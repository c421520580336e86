//! Counters and PC samples on kernels with known answers. It needs a GPU, nvcc and ncu.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::gpu::{UNSAMPLED, added, compile, list, printed};
use crate::row::Row;
use crate::workbench::{Workbench, repository, slowdowns};

const RUN: &str = "kymo run --force -o run --no-sample";
const BYTES: &str = "dram__bytes_read.sum";
const BLOCKS: &str = "sm__ctas_launched.sum";
const AXPY_BYTES: f64 = 536_870_912.0;
const ROUNDS: usize = 3;
const FILTER_ROUNDS: usize = 5;
/// The mean time from one kernel's start to the next one's, once all is set up.
const PERIOD: &str = "SELECT (MAX(start) - MIN(start)) / 1e3 / (COUNT(*) - 1) FROM (SELECT start FROM kernels ORDER BY 1 LIMIT -1 OFFSET 100)";
const OVERLAPS: &str = "SELECT COUNT(*) FROM kernels a JOIN kernels b ON a.id < b.id AND a.start < b.end AND b.start < a.end";

fn beyond(figure: f64, expected: f64) -> f64 {
    100.0 * (figure / expected - 1.0)
}

/// The least and the most that a counter has in the kernels with this in their name, and their number.
fn counted(report: &Value, kernel: &str, counter: &str) -> Result<[f64; 3]> {
    let is_it = |it: &&Value| {
        it["counter"] == counter && it["kernel"].as_str().is_some_and(|it| it.contains(kernel))
    };
    let row = list(report, "gpu_counters").find(is_it);
    let row = row.with_context(|| format!("{kernel} has no {counter}: {}", report["gaps"]))?;
    Ok(["min", "max", "dispatches"].map(|key| row[key].as_f64().unwrap_or(f64::NAN)))
}

fn worst([least, most, _]: [f64; 3], expected: f64) -> f64 {
    beyond(most, expected).max(-beyond(least, expected))
}

fn launch_time(bench: &Workbench, tool: &str, program: &str) -> Result<f64> {
    bench.run(&format!("{tool} {program}"), &[])?;
    printed(bench, "us_per_launch=")
}

fn build(bench: &Workbench) -> Result<()> {
    compile(bench, "launch.cu", "-lineinfo -o launch")?;
    compile(bench, "lines.cu", "-lineinfo -o lines")
}

pub fn dispatches(bench: &Workbench) -> Result<Vec<Row>> {
    build(bench)?;
    let counting = format!("{RUN} --gpu-counters {BYTES},{BLOCKS}");
    // Setting up takes about a second in both, which the difference leaves out.
    let milliseconds = |tool: &str| {
        let [few, many] = [5, 105].map(|it| {
            Ok::<_, anyhow::Error>(
                it as f64 * launch_time(bench, tool, &format!("./launch axpy {it}"))?,
            )
        });
        anyhow::Ok((many? - few?) / 100e3)
    };
    let peer = milliseconds(&format!(
        "ncu --clock-control none --metrics {BYTES},{BLOCKS}"
    ))?;
    let own = milliseconds(&format!("{counting} --"))?;
    let report = bench.report("run")?;
    let (bytes, blocks) = (
        counted(&report, "axpy", BYTES)?,
        counted(&report, "axpy", BLOCKS)?,
    );
    ensure!(
        blocks[2] == 105.0 && report["gaps"] == Value::Array(Vec::new()),
        "counts are missing: {}",
        report["gaps"]
    );
    let mut rows = vec![
        Row::new("Blocks counted in each `axpy`, the fewest", blocks[0], "").exactly(262_144.0),
        Row::new("The most", blocks[1], "").exactly(262_144.0),
        Row::new(
            "Error of its bytes read, the worst",
            worst(bytes, AXPY_BYTES),
            "%",
        )
        .at_most(1.0),
        Row::new("A counted kernel", own, "ms").within_peer("ncu", peer, 1.0),
    ];
    for (kernel, launches) in [("axpy", 500), ("empty", 50_000)] {
        let period = |filter: Option<&str>| {
            let tool = filter.map_or(UNSAMPLED.into(), |it| format!("{counting} {it} --"));
            bench.run(&format!("{tool} ./launch {kernel} {launches}"), &[])?;
            bench.query("run", PERIOD)
        };
        let filters = [None, Some("--kernel-launches 1"), Some("--kernels absent")];
        let rounds = (0..FILTER_ROUNDS).map(|_| filters.into_iter().map(period).collect());
        let [after_a_count, without] = slowdowns(&rounds.collect::<Result<Vec<_>>>()?);
        let measure = format!("`{kernel}` outside the filter, slower than when only traced");
        rows.push(
            Row::new(&measure, after_a_count, "%")
                .limit("nothing counted", without)
                .at_most(5.0),
        );
    }
    bench.run(&format!("{counting} -- ./lines reset 3"), &[])?;
    let [fewest, most, kernels] = counted(&bench.report("run")?, "last", BLOCKS)?;
    ensure!(
        [fewest, most] == [128.0; 2],
        "128 blocks are counted as {fewest} to {most}"
    );
    rows.push(Row::new("Counted kernels of 3 that each follow a reset", kernels, "").exactly(3.0));
    let overlaps = |tool: &str| {
        bench
            .run(&format!("{tool} ./lines streams 5"), &[])
            .and_then(|_| bench.query("run", OVERLAPS))
    };
    let traced = overlaps(UNSAMPLED)?;
    ensure!(
        traced > 0.0,
        "the kernels do not overlap even when they may"
    );
    rows.push(
        Row::new(
            "Overlapping pairs of kernels on four streams",
            overlaps(&format!("{counting} --"))?,
            "",
        )
        .peer("only traced", traced)
        .exactly(0.0),
    );
    bench.run(&format!("{counting} -- ./lines signalled 3"), &[])?;
    let signalled = counted(&bench.report("run")?, "await", BLOCKS)?[2];
    rows.push(
        Row::new(
            "Counted kernels of 3 that wait for their own launcher",
            signalled,
            "",
        )
        .exactly(3.0),
    );

    bench.run(
        &format!("{RUN} --gpu-counters roofline -- ./launch axpy 3"),
        &[],
    )?;
    let flops = counted(&bench.report("run")?, "axpy", "flops")?;
    rows.push(
        Row::new(
            "Error of `flops`, which takes several passes",
            worst(flops, AXPY_BYTES / 4.0),
            "%",
        )
        .at_most(1.0),
    );
    Ok(rows)
}

/// In percent: how much longer the kernels of `program` take than unprofiled, and than when only traced.
fn slowdown(bench: &Workbench, tool: &str, program: &str, most: f64) -> Result<Row> {
    let (alone, [traced, own]) = added(ROUNDS, [UNSAMPLED, tool], |tool| {
        launch_time(bench, tool, program)
    })?;
    Ok(Row::new(
        &format!("Slowdown of `{program}`"),
        100.0 * own / alone,
        "%",
    )
    .limit("only traced", 100.0 * traced / alone)
    .at_most(most))
}

pub fn devices(bench: &Workbench) -> Result<Vec<Row>> {
    build(bench)?;
    let (tool, estimate) = (
        format!("{RUN} --device-counters {BYTES} --"),
        format!("{BYTES} (estimate)"),
    );
    let slowdown = slowdown(bench, &tool, "./launch axpy 2000", 3.0)?;
    let report = bench.report("run")?;
    let total = list(&report, "counters")
        .find(|it| it["name"] == BYTES)
        .and_then(|it| it["total"].as_f64());
    let of_axpy = counted(&report, "axpy", &estimate)?;
    bench.run(&format!("{tool} ./lines mixed 200"), &[])?;
    let mixed = bench.report("run")?;
    let [whole, half] = ["scan<1>", "scan<2>"].map(|it| counted(&mixed, it, &estimate));
    Ok(vec![
        Row::new(
            "Device counters at 100 µs: bytes beyond the true total",
            beyond(total.unwrap_or(0.0), 2000.0 * AXPY_BYTES),
            "%",
        )
        .within(2.0),
        Row::new("Kernels of 2,000 with an estimate", of_axpy[2], "").exactly(2000.0),
        Row::new(
            "Error of their estimates, the worst",
            worst(of_axpy, AXPY_BYTES),
            "%",
        )
        .at_most(10.0),
        Row::new(
            "The same for two kernels that alternate",
            worst(whole?, AXPY_BYTES).max(worst(half?, AXPY_BYTES / 2.0)),
            "%",
        )
        .at_most(10.0),
        slowdown,
    ])
}

pub fn instructions(bench: &Workbench) -> Result<Vec<Row>> {
    build(bench)?;
    let (source, mut rows) = (
        std::fs::read_to_string(repository("workloads/lines.cu"))?,
        Vec::new(),
    );
    for (kind, launches) in [("memory", 600), ("arithmetic", 600)] {
        let planted = source
            .lines()
            .position(|it| it.ends_with(&format!("// slow {kind}")))
            .context("no line is marked")?;
        rows.push(slowdown(
            bench,
            &format!("{RUN} --pc-sampling --"),
            &format!("./lines {kind} {launches}"),
            5.0,
        )?);
        let samples = &bench.report("run")?["pc_samples"];
        let number = |it: &Value| it.as_f64().unwrap_or(0.0);
        let first = &samples["lines"][0];
        let is_planted = first["source"]
            .as_str()
            .is_some_and(|it| it.ends_with(&format!("lines.cu:{}", planted + 1)));
        let share = if is_planted {
            number(&first["samples"]) / number(&samples["valid"])
        } else {
            0.0
        };
        let waiting = ["long_scoreboard", "lg_throttle"]
            .map(|it| number(&first["stalls"][it]))
            .iter()
            .sum::<f64>();
        let waiting = Row::new(
            "Its samples that wait for memory",
            100.0 * waiting / number(&first["samples"]),
            "%",
        );
        let of_last = list(samples, "lines")
            .filter(|it| it["function"] == "last()")
            .map(|it| number(&it["samples"]));
        rows.extend([
            Row::new(
                &format!("The planted {kind} line is first, with this share"),
                100.0 * share,
                "%",
            )
            .at_least(50.0),
            if kind == "memory" {
                waiting.at_least(50.0)
            } else {
                waiting.at_most(5.0)
            },
            Row::new(
                "Samples of the last kernel before the exit",
                of_last.sum(),
                "",
            )
            .at_least(1.0),
        ]);
    }
    Ok(rows)
}
