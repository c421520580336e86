//! The sections `findings` and `gpu-findings`: whether Kymo's report names a fault that was planted
//! in a program, and how near the cost that it states is to what repairing the fault saves.
//!
//! The workloads take the fault's name, and leave the fault out if `repaired` follows it. The first
//! section also checks that `kymo diff` finds a planted regression.

use anyhow::Result;
use serde_json::Value;

use crate::gpu::workloads::compile_cuda;
use crate::json::{list, number};
use crate::mpi::MPICH;
use crate::rounds::{median, percent_above};
use crate::row::Row;
use crate::workbench::Workbench;

const ROUNDS: usize = 9;
const GPU_ROUNDS: usize = 3;
const RUN: &str = "kymo run -o run --force --";

/// A program with one planted fault.
struct PlantedFault<'a> {
    /// The kind of finding that should come first.
    kind: &'a str,
    /// The command that starts the program, or Kymo around it.
    launcher: &'a str,
    program: &'a str,
}

impl<'a> PlantedFault<'a> {
    /// Describes a program that needs no launcher.
    fn new(kind: &'a str, program: &'a str) -> Self {
        Self {
            kind,
            launcher: "env",
            program,
        }
    }
}

/// Measures the findings about threads and ranks, and `kymo diff`.
pub fn measure(bench: &Workbench) -> Result<Vec<Row>> {
    bench.compile("faults", "-pthread")?;
    MPICH.compile(bench, "faults.c", "-DWITH_MPI -o ranks")?;
    let mut rows = Vec::new();
    for fault in [
        PlantedFault::new("hot_function", "./faults hot"),
        PlantedFault::new("lock_contention", "./faults lock"),
        PlantedFault::new("thread_imbalance", "./faults imbalance"),
        PlantedFault::new("oversubscription", "./faults oversubscription"),
        PlantedFault {
            launcher: &MPICH.launcher(2),
            ..PlantedFault::new("rank_straggler", "./ranks straggler")
        },
    ] {
        rows.extend(measure_fault(bench, &fault, ROUNDS)?);
    }
    rows.extend(regression(bench)?);
    Ok(rows)
}

/// Measures the findings about GPUs.
pub fn of_gpus(bench: &Workbench) -> Result<Vec<Row>> {
    compile_cuda(bench, "faults.cu", "-g -o faults")?;
    let mut rows = Vec::new();
    for fault in [
        PlantedFault::new("hot_function", "./faults hot"),
        PlantedFault::new("gpu_idle", "./faults idle"),
        PlantedFault::new("small_kernels", "./faults small"),
        PlantedFault::new("pageable_copy", "./faults pageable"),
    ] {
        rows.extend(measure_fault(bench, &fault, GPU_ROUNDS)?);
    }
    Ok(rows)
}

fn measure_fault(bench: &Workbench, fault: &PlantedFault, rounds: usize) -> Result<[Row; 2]> {
    let PlantedFault {
        kind,
        launcher,
        program,
    } = *fault;
    let report = |variant: &str| {
        bench.run(&format!("{launcher} {RUN} {program}{variant}"), &[])?;
        bench.report("run")
    };
    let alone = |variant: &str| bench.inner_seconds(&format!("{launcher} {program}{variant}"));
    let place =
        |report: &Value| list(report, "findings").position(|finding| finding["kind"] == kind);

    let mut costs_ns = Vec::new();
    let mut savings_ms = Vec::new();
    let mut right = 0.0;
    for _ in 0..rounds {
        savings_ms.push(1e3 * (alone("")? - alone(" repaired")?));
        let planted = report("")?;
        let repaired = report(" repaired")?;
        costs_ns.push(match place(&planted) {
            Some(index) => number(&planted["findings"][index]["cost_ns"]),
            None => 0.0,
        });
        right += f64::from(place(&planted) == Some(0) && place(&repaired).is_none());
    }
    let cost = median(costs_ns) / 1e6;
    let saving = median(savings_ms);
    let error = format!("`{kind}`: error of its cost, where the repair saves {saving:.0} ms");
    Ok([
        Row::new(&error, percent_above(cost, saving).abs(), "%").at_most(25.0),
        share_of_rounds(
            "It is first, and gone after the repair",
            right / rounds as f64,
        ),
    ])
}

fn share_of_rounds(measure: &str, share: f64) -> Row {
    Row::new(measure, 100.0 * share, "% of runs").at_least(100.0)
}

fn regression(bench: &Workbench) -> Result<[Row; 2]> {
    let mut found = 0.0;
    let mut passed = 0.0;
    for _ in 0..ROUNDS {
        for (run, variant) in [("a", " repaired"), ("same", " repaired"), ("b", "")] {
            bench.run(
                &format!("kymo run -o {run} --force -- ./faults regression{variant}"),
                &[],
            )?;
        }
        bench.run("kymo diff a b --json", &[])?;
        let first = &serde_json::from_str::<Value>(&bench.text("stdout")?)?["changes"][0];
        found += f64::from(first["name"] == "planted" && first["significant"] == true);
        passed += f64::from(bench.run("kymo diff a same --fail-above 10", &[]).is_ok());
    }
    Ok([
        share_of_rounds(
            "`diff` ranks a function first that is 20% slower",
            found / ROUNDS as f64,
        ),
        share_of_rounds(
            "`diff --fail-above 10` passes the same program",
            passed / ROUNDS as f64,
        ),
    ])
}
