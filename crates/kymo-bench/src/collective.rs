//! The section `collective`: the speed of Kymo's own Broadcast and AllGather (`kymo collective`)
//! between two processes in host memory. The peer is MPICH.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::rounds::{column, median, repeat};
use crate::row::Row;
use crate::workbench::{Workbench, repository};

const ROUNDS: usize = 7;
const MPICH: &str =
    "mpirun.mpich -launcher fork -localhost 127.0.0.1 -bind-to core -n 2 ./collectives";

/// Message sizes that are measured in one command, and so share buffers of the largest.
struct SizeGroup {
    /// The sizes in bytes are two to these powers.
    powers: Range<u32>,
    /// How often the collective is repeated for each size.
    repeats: u32,
}

const SIZE_GROUPS: [SizeGroup; 3] = [
    SizeGroup {
        powers: 7..16,
        repeats: 2000,
    },
    SizeGroup {
        powers: 16..22,
        repeats: 100,
    },
    SizeGroup {
        powers: 22..28,
        repeats: 5,
    },
];

/// How many times as fast as MPICH Kymo is at one size.
struct Speed {
    size: String,
    ratio: f64,
}

/// Measures each collective's mean speed over all sizes, and its worst size.
pub fn measure(bench: &Workbench) -> Result<Vec<Row>> {
    bench.run(
        "mpicc.mpich -O2 -o collectives",
        &[&repository("workloads/collectives.c")],
    )?;
    let mut rows = Vec::new();
    for (collective, peer) in [("broadcast", "MPI_Bcast"), ("allgather", "MPI_Allgather")] {
        let speeds = speeds(bench, collective)?;
        let logarithms: f64 = speeds.iter().map(|speed| speed.ratio.ln()).sum();
        let geometric_mean = (logarithms / speeds.len() as f64).exp();
        let measure = format!("Speed of {collective} over `{peer}`, 128 B to 128 MiB");
        rows.push(Row::new(&measure, geometric_mean, "times").at_least(1.2));

        let worst = speeds
            .iter()
            .min_by(|left, right| left.ratio.total_cmp(&right.ratio))
            .context("no size was measured")?;
        let measure = format!("Its time at its worst size, {} B", worst.size);
        rows.push(Row::new(&measure, 1.0 / worst.ratio, "of MPICH's").at_most(1.1));
    }
    Ok(rows)
}

fn speeds(bench: &Workbench, collective: &str) -> Result<Vec<Speed>> {
    let mut speeds = Vec::new();
    for SizeGroup { powers, repeats } in SIZE_GROUPS {
        let sizes: Vec<_> = powers.map(|power| (1u64 << power).to_string()).collect();
        let rounds = repeat(ROUNDS, || ratios(bench, collective, repeats, &sizes))?;
        for (index, size) in sizes.into_iter().enumerate() {
            let ratio = median(column(&rounds, index));
            speeds.push(Speed { size, ratio });
        }
    }
    Ok(speeds)
}

/// Runs one round, and returns MPICH's time over Kymo's for each size.
fn ratios(bench: &Workbench, collective: &str, repeats: u32, sizes: &[String]) -> Result<Vec<f64>> {
    let line = format!("{MPICH} {collective} {repeats} {}", sizes.join(" "));
    bench.run(&line, &[])?;
    let peer_times = bench.printed_numbers()?;

    // No tuned thresholds are in this folder.
    let options = format!(
        "--transport host -O 0 -c 0 -w {repeats} -n {repeats} -J own.json --sizes {}",
        sizes.join(",")
    );
    let mut command = bench.command(&format!("kymo collective {collective} {options}"), &[])?;
    ensure!(command.status()?.success(), "{}", bench.text("stderr")?);
    let own: Value = serde_json::from_str(&bench.text("own.json")?)?;

    let mut ratios = Vec::new();
    for (index, peer_time) in peer_times.into_iter().enumerate() {
        let own_time = own["results"][index]["in_place"]["time_us"].as_f64();
        ratios.push(peer_time / own_time.context("a size is missing")?);
    }
    Ok(ratios)
}
