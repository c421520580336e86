//! How near the cost of a finding is to what its repair saves, and how reliable `kymo diff` is.

use anyhow::Result;
use serde_json::Value;

use crate::row::Row;
use crate::runtimes::MPIS;
use crate::workbench::{Workbench, median, repository};

const ROUNDS: usize = 9;
const GPU_ROUNDS: usize = 3;
const RUN: &str = "kymo run -o run --force --";

pub fn measure(bench: &Workbench) -> Result<Vec<Row>> {
    bench.compile("faults", "-pthread")?;
    let (_, mpi, flags) = MPIS[1];
    bench.run(
        &format!("mpicc.{mpi} -O2 -g -DWITH_MPI -o ranks"),
        &[&repository("workloads/faults.c")],
    )?;
    let mpirun = format!("mpirun.{mpi} {flags} -n 2");
    let mut rows = Vec::new();
    for (kind, launcher, program) in [
        ("hot_function", "env", "./faults hot"),
        ("lock_contention", "env", "./faults lock"),
        ("thread_imbalance", "env", "./faults imbalance"),
        ("oversubscription", "env", "./faults oversubscription"),
        ("rank_straggler", &mpirun, "./ranks straggler"),
    ] {
        rows.extend(fault(bench, kind, [launcher, program], ROUNDS)?);
    }
    rows.extend(regression(bench)?);
    Ok(rows)
}

pub fn of_gpus(bench: &Workbench) -> Result<Vec<Row>> {
    crate::gpu::compile(bench, "faults.cu", "-g -o faults")?;
    let faults = [
        ("hot_function", "./faults hot"),
        ("gpu_idle", "./faults idle"),
        ("small_kernels", "./faults small"),
        ("pageable_copy", "./faults pageable"),
    ];
    let rows = faults
        .into_iter()
        .map(|(kind, program)| fault(bench, kind, ["env", program], GPU_ROUNDS));
    Ok(rows
        .collect::<Result<Vec<_>>>()?
        .into_iter()
        .flatten()
        .collect())
}

fn fault(
    bench: &Workbench,
    kind: &str,
    [launcher, program]: [&str; 2],
    rounds: usize,
) -> Result<[Row; 2]> {
    let findings = |variant: &str| {
        bench.run(&format!("{launcher} {RUN} {program}{variant}"), &[])?;
        anyhow::Ok(
            bench.report("run")?["findings"]
                .as_array()
                .cloned()
                .unwrap_or_default(),
        )
    };
    let alone = |variant: &str| bench.inner_seconds(&format!("{launcher} {program}{variant}"));
    let (mut costs, mut savings, mut right) = (Vec::new(), Vec::new(), 0.0);
    for _ in 0..rounds {
        savings.push(1e3 * (alone("")? - alone(" repaired")?));
        let (planted, repaired) = (findings("")?, findings(" repaired")?);
        let place = |all: &[Value]| all.iter().position(|it| it["kind"] == kind);
        costs.push(
            place(&planted)
                .and_then(|it| planted[it]["cost_ns"].as_f64())
                .unwrap_or(0.0),
        );
        right += f64::from(place(&planted) == Some(0) && place(&repaired).is_none());
    }
    let (cost, saving) = (median(costs) / 1e6, median(savings));
    let error = format!("`{kind}`: error of its cost, where the repair saves {saving:.0} ms");
    Ok([
        Row::new(&error, 100.0 * (cost / saving - 1.0).abs(), "%").at_most(25.0),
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
    let (mut found, mut passed) = (0.0, 0.0);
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
