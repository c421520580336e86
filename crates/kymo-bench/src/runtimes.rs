//! The sections `runtimes` and `ranks`: what Kymo adds to the library calls that it intercepts
//! (user regions, locks and MPI), and how a report fares on a job of a thousand ranks.

use anyhow::{Result, ensure};

use crate::json::list;
use crate::mpi::{MPICH, Mpi, OPEN_MPI};
use crate::renumbering;
use crate::rounds::{best, column, median, repeat, slowdowns};
use crate::row::Row;
use crate::tracing::clock_seconds;
use crate::workbench::{Workbench, repository};

/// How often each intercepted function is called.
const CALLS: u64 = 5_000_000;
const ROUND_TRIPS: u64 = 300_000;
/// The ranks of the large job. Each has a part of the recording.
const PARTS: u32 = 1024;
/// The steps of the large job, each with one `MPI_Allreduce`.
const STEPS: u64 = 10_000;
const KYMO: &str = "kymo run -o run --force";

/// A workload that calls one intercepted function in a loop.
struct CallLoop<'a> {
    /// What the row calls the function.
    description: &'a str,
    /// The name of the region that each call makes.
    region: &'a str,
    launcher: &'a str,
    /// The flags of `kymo run` that turn the interception on, each after a space.
    flags: &'a str,
    command: &'a str,
}

fn build_messages(bench: &Workbench, mpi: Mpi) -> Result<()> {
    mpi.compile(bench, "messages.c", "-o messages")
}

/// Measures the time that is added to single calls, and to MPI's latency.
pub fn calls(bench: &Workbench) -> Result<Vec<Row>> {
    bench.compile("wrapped", &format!("-I{}", repository("api/include")))?;
    build_messages(bench, OPEN_MPI)?;
    let mut rows = Vec::new();
    for call_loop in [
        CallLoop {
            description: "a user region",
            region: "compute_forces",
            launcher: "env",
            flags: "",
            command: "./wrapped region",
        },
        CallLoop {
            description: "`pthread_mutex_lock`",
            region: "pthread_mutex_lock",
            launcher: "env",
            flags: " --locks",
            command: "./wrapped lock",
        },
        CallLoop {
            description: "`MPI_Send`",
            region: "MPI_Send",
            launcher: &format!("{} --bind-to none", OPEN_MPI.launcher(1)),
            flags: "",
            command: "./messages nowhere",
        },
    ] {
        rows.push(time_added(bench, call_loop)?);
    }
    for mpi in [OPEN_MPI, MPICH] {
        rows.push(ping_pong(bench, mpi)?);
    }
    Ok(rows)
}

fn time_added(bench: &Workbench, call_loop: CallLoop) -> Result<Row> {
    let CallLoop {
        description,
        region,
        launcher,
        flags,
        command,
    } = call_loop;
    let seconds = best(7, || {
        let alone = bench.inner_seconds(&format!("{launcher} {command} {CALLS}"))?;
        let clock = clock_seconds(CALLS);
        let kymo =
            bench.inner_seconds(&format!("{launcher} {KYMO}{flags} -- {command} {CALLS}"))?;
        bench.ensure_calls("run", region, CALLS)?;
        Ok([alone, clock, kymo])
    })?;
    let [alone, clock, kymo] = seconds.map(|total| total * 1e9 / CALLS as f64);
    let measure = format!("Time added by {description}");
    Ok(Row::new(&measure, kymo - alone, "ns").within_limit("two `rdtsc`", clock, 3.0))
}

fn ping_pong(bench: &Workbench, mpi: Mpi) -> Result<Row> {
    build_messages(bench, mpi)?;
    let launcher = mpi.launcher(2);
    let seconds = |kymo: &str| {
        bench.inner_seconds(&format!(
            "{launcher} {kymo}./messages ping-pong {ROUND_TRIPS}"
        ))
    };
    let messages = 2 * ROUND_TRIPS;
    let rounds = repeat(21, || {
        let alone = seconds("")?;
        let recorded = seconds(&format!("{KYMO} --no-sample -- "))?;
        bench.ensure_calls("run", "MPI_Recv", messages)?;
        Ok(vec![alone, recorded])
    })?;
    let latency = median(column(&rounds, 0)) * 1e6 / messages as f64;
    let [rise] = slowdowns(&rounds);
    let measure = format!("Rise of a 4 KiB ping-pong's {latency:.2} µs, {}", mpi.name);
    Ok(Row::new(&measure, rise, "%").at_most(15.0))
}

/// Measures a report on a large job, whose recording is made of copies of a small one's.
pub fn many_parts(bench: &Workbench) -> Result<Vec<Row>> {
    build_messages(bench, OPEN_MPI)?;
    let launcher = OPEN_MPI.launcher(2);
    bench.seconds(&format!("{launcher} {KYMO} -- ./messages stencil {STEPS}"))?;
    renumbering::multiply(&bench.path("run"), &bench.path("large"), PARTS)?;
    let [seconds, megabytes] = best(3, || {
        let cost = bench.run("kymo report large", &[])?;
        Ok([cost.seconds, cost.peak_megabytes])
    })?;
    bench.ensure_calls("large", "MPI_Allreduce", u64::from(PARTS) * STEPS)?;
    let report = bench.report("large")?;
    ensure!(
        report["efficiency"].is_object(),
        "the ranks were not analysed"
    );
    let ranks = list(&report, "ranks").count();
    ensure!(ranks == PARTS as usize, "the report has {ranks} ranks");
    let what = format!(
        "Report over {PARTS} ranks of {STEPS} collectives, {:.0} MB",
        bench.bytes("large")? / 1e6
    );
    Ok(vec![
        Row::new(&what, seconds, "s").at_most(10.0),
        Row::new("Its memory", megabytes, "MB").at_most(500.0),
    ])
}
