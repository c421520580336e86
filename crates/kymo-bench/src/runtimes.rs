//! What wrapped calls cost, and a report over many ranks.

use anyhow::{Result, ensure};

use crate::renumbering;
use crate::row::Row;
use crate::tracing::clock_seconds;
use crate::workbench::{Workbench, best, median, repository, slowdowns};

const CALLS: u64 = 5_000_000;
const ROUND_TRIPS: u64 = 300_000;
const PARTS: u32 = 1024;
const STEPS: u64 = 2000;
const KYMO: &str = "kymo run -o run --force";

/// By the suffix of Debian's tools, with the words that start ranks on this machine alone.
pub const MPIS: [(&str, &str, &str); 2] = [
    (
        "Open MPI",
        "openmpi",
        "--allow-run-as-root --oversubscribe --mca oob_tcp_if_include lo --mca btl self,vader",
    ),
    (
        "MPICH",
        "mpich",
        "-launcher fork -localhost 127.0.0.1 -bind-to core -genv UCX_TLS self,sm",
    ),
];

/// Builds `./messages`, and returns the words that start it, up to the number of ranks.
fn build(bench: &Workbench, (_, suffix, flags): (&str, &str, &str)) -> Result<String> {
    bench.run(
        &format!("mpicc.{suffix} -O2 -g -o messages"),
        &[&repository("workloads/messages.c")],
    )?;
    Ok(format!("mpirun.{suffix} {flags} -n"))
}

pub fn calls(bench: &Workbench) -> Result<Vec<Row>> {
    bench.compile("wrapped", &format!("-I{}", repository("api/include")))?;
    let launcher = build(bench, MPIS[0])?;
    let cases = [
        (
            "a user region",
            "compute_forces",
            "env".into(),
            "",
            "./wrapped region",
        ),
        (
            "`pthread_mutex_lock`",
            "pthread_mutex_lock",
            "env".into(),
            " --locks",
            "./wrapped lock",
        ),
        (
            "`MPI_Send`",
            "MPI_Send",
            format!("{launcher} 1 --bind-to none"),
            "",
            "./messages nowhere",
        ),
    ];
    let mut rows = Vec::new();
    for (what, name, prefix, flags, command) in cases {
        let seconds = best(7, || {
            let alone = bench.inner_seconds(&format!("{prefix} {command} {CALLS}"))?;
            let clock = clock_seconds(CALLS);
            let kymo =
                bench.inner_seconds(&format!("{prefix} {KYMO}{flags} -- {command} {CALLS}"))?;
            bench.ensure_calls("run", name, CALLS)?;
            Ok([alone, clock, kymo])
        })?;
        let [alone, clock, kymo] = seconds.map(|it| it * 1e9 / CALLS as f64);
        rows.push(
            Row::new(&format!("Time added by {what}"), kymo - alone, "ns").within_limit(
                "two `rdtsc`",
                clock,
                3.0,
            ),
        );
    }
    for mpi in MPIS {
        rows.push(ping_pong(bench, mpi)?);
    }
    Ok(rows)
}

fn ping_pong(bench: &Workbench, mpi: (&str, &str, &str)) -> Result<Row> {
    let launcher = build(bench, mpi)?;
    let seconds = |kymo: &str| {
        bench.inner_seconds(&format!(
            "{launcher} 2 {kymo}./messages ping-pong {ROUND_TRIPS}"
        ))
    };
    let round = |_| {
        let seconds = vec![seconds("")?, seconds(&format!("{KYMO} --no-sample -- "))?];
        bench
            .ensure_calls("run", "MPI_Recv", 2 * ROUND_TRIPS)
            .map(|()| seconds)
    };
    let rounds = (0..21).map(round).collect::<Result<Vec<_>>>()?;
    let latency = median(
        rounds
            .iter()
            .map(|it| it[0] * 1e6 / (2 * ROUND_TRIPS) as f64)
            .collect(),
    );
    let [rise] = slowdowns(&rounds);
    Ok(Row::new(
        &format!("Rise of a 4 KiB ping-pong's {latency:.2} µs, {}", mpi.0),
        rise,
        "%",
    )
    .at_most(15.0))
}

pub fn many_parts(bench: &Workbench) -> Result<Vec<Row>> {
    let launcher = build(bench, MPIS[0])?;
    bench.seconds(&format!(
        "{launcher} 2 {KYMO} -- ./messages stencil {STEPS}"
    ))?;
    renumbering::multiply(&bench.path("run"), &bench.path("large"), PARTS)?;
    let [seconds, megabytes] = best(3, || {
        let cost = bench.run("kymo report large", &[])?;
        Ok([cost.seconds, cost.peak_megabytes])
    })?;
    bench.ensure_calls("large", "MPI_Allreduce", u64::from(PARTS) * STEPS)?;
    let ranks = bench.report("large")?["ranks"]
        .as_array()
        .map_or(0, Vec::len);
    ensure!(ranks == PARTS as usize, "the report has {ranks} ranks");
    let what = format!(
        "Report over {PARTS} parts, {:.0} MB",
        bench.bytes("large")? / 1e6
    );
    Ok(vec![
        Row::new(&what, seconds, "s").at_most(2.0),
        Row::new("Its memory", megabytes, "MB").at_most(300.0),
    ])
}
