//! The section `gpu-findings`: whether Kymo's report names a fault that was planted in a CUDA
//! program, and how near the cost that it states is to what repairing the fault saves.
//!
//! The workload takes the fault's name, and leaves the fault out if `repaired` follows it. The
//! section `exam` covers the findings about threads and ranks.

use anyhow::Result;
use serde_json::Value;

use crate::gpu::workloads::compile_cuda;
use crate::json::{list, number};
use crate::rounds::{median, percent_above};
use crate::row::Row;
use crate::workbench::Workbench;

const ROUNDS: usize = 3;

/// Measures the findings about GPUs.
pub fn of_gpus(bench: &Workbench) -> Result<Vec<Row>> {
    compile_cuda(bench, "faults.cu", "-g -o faults")?;
    let mut rows = Vec::new();
    for (kind, program) in [
        ("hot_function", "./faults hot"),
        ("gpu_idle", "./faults idle"),
        ("small_kernels", "./faults small"),
        ("pageable_copy", "./faults pageable"),
    ] {
        rows.extend(measure_fault(bench, kind, program)?);
    }
    Ok(rows)
}

/// Measures a command whose first finding should be of this kind.
fn measure_fault(bench: &Workbench, kind: &str, program: &str) -> Result<[Row; 2]> {
    let report = |variant: &str| {
        bench.run(
            &format!("kymo run -o run --force -- {program}{variant}"),
            &[],
        )?;
        bench.report("run")
    };
    let alone = |variant: &str| bench.inner_seconds(&format!("env {program}{variant}"));
    let place =
        |report: &Value| list(report, "findings").position(|finding| finding["kind"] == kind);

    let mut costs_ns = Vec::new();
    let mut savings_ms = Vec::new();
    let mut right = 0.0;
    for _ in 0..ROUNDS {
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
        Row::new(
            "It is first, and gone after the repair",
            100.0 * right / ROUNDS as f64,
            "% of runs",
        )
        .at_least(100.0),
    ])
}
