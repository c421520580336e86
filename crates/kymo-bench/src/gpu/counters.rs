//! The sections `gpu-dispatch-counters`, `gpu-device-counters` and `gpu-pc-sampling`: whether a
//! GPU's hardware counters and instruction samples are right on kernels with known answers, and
//! what they cost.
//!
//! Dispatch counters are read for each kernel alone. Device counters are read at intervals, and
//! shared out among the kernels by estimate. The sections need a GPU, nvcc and Nsight Compute (`ncu`).

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::workloads::{Overheads, UNSAMPLED, compile_cuda, overheads, printed};
use crate::json::{counter_total, list, number, text};
use crate::rounds::{percent_above, repeat, slowdowns};
use crate::row::Row;
use crate::workbench::{Workbench, repository};

const RUN: &str = "kymo run --force -o run --no-sample";
/// The counter of the bytes that are read from the GPU's memory.
const BYTES: &str = "dram__bytes_read.sum";
/// The counter of the thread blocks that are launched.
const BLOCKS: &str = "sm__ctas_launched.sum";
/// How many bytes the kernel `axpy` reads.
const AXPY_BYTES: f64 = 536_870_912.0;
/// How many blocks the kernel `axpy` has.
const AXPY_BLOCKS: f64 = 262_144.0;
const ROUNDS: usize = 3;
const FILTER_ROUNDS: usize = 5;
/// Gives the mean time from one kernel's start to the next one's, once all is set up.
const PERIOD: &str = "SELECT (MAX(start) - MIN(start)) / 1e3 / (COUNT(*) - 1) FROM (SELECT start FROM kernels ORDER BY 1 LIMIT -1 OFFSET 100)";
/// Counts the pairs of kernels that ran at the same time.
const OVERLAPS: &str = "SELECT COUNT(*) FROM kernels a JOIN kernels b ON a.id < b.id AND a.start < b.end AND b.start < a.end";

/// The values of one counter over the dispatches of one kernel.
struct CounterRange {
    min: f64,
    max: f64,
    dispatches: f64,
}

impl CounterRange {
    /// Finds `counter` in a report, for the kernel that has `kernel` in its name.
    fn find(report: &Value, kernel: &str, counter: &str) -> Result<Self> {
        let row = list(report, "gpu_counters")
            .find(|row| row["counter"] == counter && text(&row["kernel"]).contains(kernel))
            .with_context(|| format!("{kernel} has no {counter}: {}", report["gaps"]))?;
        let figure = |key: &str| row[key].as_f64().unwrap_or(f64::NAN);
        Ok(Self {
            min: figure("min"),
            max: figure("max"),
            dispatches: figure("dispatches"),
        })
    }

    /// Returns the largest error of any dispatch, in percent.
    fn worst_error(&self, expected: f64) -> f64 {
        percent_above(self.max, expected).max(-percent_above(self.min, expected))
    }
}

/// Runs `program` under `tool`, and returns the microseconds that it took for each launch.
fn launch_time(bench: &Workbench, tool: &str, program: &str) -> Result<f64> {
    bench.run(&format!("{tool} {program}"), &[])?;
    printed(bench, "us_per_launch=")
}

fn build(bench: &Workbench) -> Result<()> {
    compile_cuda(bench, "launch.cu", "-lineinfo -o launch")?;
    compile_cuda(bench, "lines.cu", "-lineinfo -o lines")
}

/// Measures the counters that are read for each dispatch.
pub fn dispatches(bench: &Workbench) -> Result<Vec<Row>> {
    build(bench)?;
    let counting = format!("{RUN} --gpu-counters {BYTES},{BLOCKS}");
    let mut rows = counted_kernels(bench, &counting)?;
    rows.push(outside_the_filter(bench, &counting, "axpy", 500)?);
    rows.push(outside_the_filter(bench, &counting, "empty", 50_000)?);
    rows.extend(awkward_programs(bench, &counting)?);

    let line = format!("{RUN} --gpu-counters roofline -- ./launch axpy 3");
    bench.run(&line, &[])?;
    let flops = CounterRange::find(&bench.report("run")?, "axpy", "flops")?;
    let measure = "Error of `flops`, which takes several passes";
    rows.push(Row::new(measure, flops.worst_error(AXPY_BYTES / 4.0), "%").at_most(1.0));
    Ok(rows)
}

/// Checks the counts of `axpy`, and times a counted kernel. `counting` is Kymo's command.
fn counted_kernels(bench: &Workbench, counting: &str) -> Result<Vec<Row>> {
    // Setting up takes about a second in both tools, which the difference leaves out.
    let milliseconds = |tool: &str| {
        let few = 5.0 * launch_time(bench, tool, "./launch axpy 5")?;
        let many = 105.0 * launch_time(bench, tool, "./launch axpy 105")?;
        anyhow::Ok((many - few) / 100e3)
    };
    let peer = milliseconds(&format!(
        "ncu --clock-control none --metrics {BYTES},{BLOCKS}"
    ))?;
    let own = milliseconds(&format!("{counting} --"))?;
    let report = bench.report("run")?;
    let bytes = CounterRange::find(&report, "axpy", BYTES)?;
    let blocks = CounterRange::find(&report, "axpy", BLOCKS)?;
    ensure!(
        blocks.dispatches == 105.0 && report["gaps"] == Value::Array(Vec::new()),
        "counts are missing: {}",
        report["gaps"]
    );
    let bytes_error = bytes.worst_error(AXPY_BYTES);
    Ok(vec![
        Row::new("Blocks counted in each `axpy`, the fewest", blocks.min, "").exactly(AXPY_BLOCKS),
        Row::new("The most", blocks.max, "").exactly(AXPY_BLOCKS),
        Row::new("Error of its bytes read, the worst", bytes_error, "%").at_most(1.0),
        Row::new("A counted kernel", own, "ms").within_peer("ncu", peer, 1.0),
    ])
}

/// Measures how much slower the kernels are that a filter leaves uncounted.
fn outside_the_filter(
    bench: &Workbench,
    counting: &str,
    kernel: &str,
    launches: u32,
) -> Result<Row> {
    let tools = [
        UNSAMPLED.into(),
        format!("{counting} --kernel-launches 1 --"),
        format!("{counting} --kernels absent --"),
    ];
    let period = |tool: &String| {
        bench.run(&format!("{tool} ./launch {kernel} {launches}"), &[])?;
        bench.query("run", PERIOD)
    };
    let rounds = repeat(FILTER_ROUNDS, || tools.iter().map(period).collect())?;
    let [after_a_count, without_a_count] = slowdowns(&rounds);
    let measure = format!("`{kernel}` outside the filter, slower than when only traced");
    Ok(Row::new(&measure, after_a_count, "%")
        .limit("nothing counted", without_a_count)
        .at_most(5.0))
}

/// Checks counting in programs that reset the device, use several streams, or signal a kernel.
fn awkward_programs(bench: &Workbench, counting: &str) -> Result<[Row; 3]> {
    bench.run(&format!("{counting} -- ./lines reset 3"), &[])?;
    let reset = CounterRange::find(&bench.report("run")?, "last", BLOCKS)?;
    let CounterRange { min, max, .. } = reset;
    ensure!(
        min == 128.0 && max == 128.0,
        "128 blocks are counted as {min} to {max}"
    );

    let overlaps = |tool: &str| {
        bench.run(&format!("{tool} ./lines streams 5"), &[])?;
        bench.query("run", OVERLAPS)
    };
    let traced = overlaps(UNSAMPLED)?;
    ensure!(
        traced > 0.0,
        "the kernels do not overlap even when they may"
    );
    let counted = overlaps(&format!("{counting} --"))?;

    bench.run(&format!("{counting} -- ./lines signalled 3"), &[])?;
    let signalled = CounterRange::find(&bench.report("run")?, "await", BLOCKS)?;

    let after_reset = "Counted kernels of 3 that each follow a reset";
    let waiting = "Counted kernels of 3 that wait for their own launcher";
    Ok([
        Row::new(after_reset, reset.dispatches, "").exactly(3.0),
        Row::new("Overlapping pairs of kernels on four streams", counted, "")
            .peer("only traced", traced)
            .exactly(0.0),
        Row::new(waiting, signalled.dispatches, "").exactly(3.0),
    ])
}

/// Measures how much longer the kernels of `program` take under `tool` than unprofiled.
fn slowdown(bench: &Workbench, tool: &str, program: &str, max_percent: f64) -> Result<Row> {
    let Overheads { alone, added } = overheads(ROUNDS, [UNSAMPLED, tool], |tool| {
        launch_time(bench, tool, program)
    })?;
    let [traced, own] = added.map(|added| 100.0 * added / alone);
    Ok(Row::new(&format!("Slowdown of `{program}`"), own, "%")
        .limit("only traced", traced)
        .at_most(max_percent))
}

/// Measures the counters that are read at intervals, and the estimates for kernels from them.
pub fn devices(bench: &Workbench) -> Result<Vec<Row>> {
    build(bench)?;
    let tool = format!("{RUN} --device-counters {BYTES} --");
    let estimate = format!("{BYTES} (estimate)");
    let slowdown = slowdown(bench, &tool, "./launch axpy 2000", 3.0)?;
    let report = bench.report("run")?;
    let total = counter_total(&report, BYTES).unwrap_or(0.0);
    let axpy = CounterRange::find(&report, "axpy", &estimate)?;

    bench.run(&format!("{tool} ./lines mixed 200"), &[])?;
    let mixed = bench.report("run")?;
    let whole_error = CounterRange::find(&mixed, "scan<1>", &estimate)?.worst_error(AXPY_BYTES);
    let half_error =
        CounterRange::find(&mixed, "scan<2>", &estimate)?.worst_error(AXPY_BYTES / 2.0);

    let excess = percent_above(total, 2000.0 * AXPY_BYTES);
    let axpy_error = axpy.worst_error(AXPY_BYTES);
    let mixed_error = whole_error.max(half_error);
    let in_total = "Device counters at 100 µs: bytes beyond the true total";
    Ok(vec![
        Row::new(in_total, excess, "%").within(2.0),
        Row::new("Kernels of 2,000 with an estimate", axpy.dispatches, "").exactly(2000.0),
        Row::new("Error of their estimates, the worst", axpy_error, "%").at_most(10.0),
        Row::new("The same for two kernels that alternate", mixed_error, "%").at_most(10.0),
        slowdown,
    ])
}

/// Measures PC sampling on two kernels that each have one slow line.
pub fn instructions(bench: &Workbench) -> Result<Vec<Row>> {
    build(bench)?;
    let source = std::fs::read_to_string(repository("workloads/lines.cu"))?;
    let mut rows = Vec::new();
    for kind in ["memory", "arithmetic"] {
        let marker = format!("// slow {kind}");
        let index = source.lines().position(|line| line.ends_with(&marker));
        let planted_line = index.context("no line is marked")? + 1;
        let tool = format!("{RUN} --pc-sampling --");
        rows.push(slowdown(bench, &tool, &format!("./lines {kind} 600"), 5.0)?);
        let report = bench.report("run")?;
        rows.extend(sampled_lines(&report["pc_samples"], kind, planted_line));
    }
    Ok(rows)
}

/// Checks that the planted line is the hottest in `samples`, and stalls for the right reason.
fn sampled_lines(samples: &Value, kind: &str, planted_line: usize) -> [Row; 3] {
    let hottest = &samples["lines"][0];
    let is_planted = text(&hottest["source"]).ends_with(&format!("lines.cu:{planted_line}"));
    let share = if is_planted {
        number(&hottest["samples"]) / number(&samples["valid"])
    } else {
        0.0
    };
    let stalls = &hottest["stalls"];
    let waiting = number(&stalls["long_scoreboard"]) + number(&stalls["lg_throttle"]);
    let waiting = Row::new(
        "Its samples that wait for memory",
        100.0 * waiting / number(&hottest["samples"]),
        "%",
    );
    let in_last_kernel = list(samples, "lines")
        .filter(|line| line["function"] == "last()")
        .map(|line| number(&line["samples"]));
    let first = format!("The planted {kind} line is first, with this share");
    let last = "Samples of the last kernel before the exit";
    [
        Row::new(&first, 100.0 * share, "%").at_least(50.0),
        if kind == "memory" {
            waiting.at_least(50.0)
        } else {
            waiting.at_most(5.0)
        },
        Row::new(last, in_last_kernel.sum(), "").at_least(1.0),
    ]
}
