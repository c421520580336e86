//! `kymo collective` on the host, beside MPICH.

use anyhow::{Context, Result};
use serde_json::Value;

use crate::row::Row;
use crate::workbench::{Workbench, median, repository};

const ROUNDS: usize = 7;
const MPICH: &str =
    "mpirun.mpich -launcher fork -localhost 127.0.0.1 -bind-to core -n 2 ./collectives";
/// The powers of two that share a number of repeats, and buffers of the largest.
const RANGES: [(std::ops::Range<u32>, u32); 3] = [(7..16, 2000), (16..22, 100), (22..28, 5)];

pub fn measure(bench: &Workbench) -> Result<Vec<Row>> {
    bench.run(
        "mpicc.mpich -O2 -o collectives",
        &[&repository("workloads/collectives.c")],
    )?;
    let mut rows = Vec::new();
    for (collective, peer) in [("broadcast", "MPI_Bcast"), ("allgather", "MPI_Allgather")] {
        let mut speeds = Vec::new();
        for (powers, repeats) in RANGES {
            let sizes = Vec::from_iter(powers.map(|it| (1u64 << it).to_string()));
            let rounds = (0..ROUNDS)
                .map(|_| ratios(bench, collective, repeats, &sizes))
                .collect::<Result<Vec<_>>>()?;
            speeds.extend(
                sizes.into_iter().enumerate().map(|(index, size)| {
                    (median(rounds.iter().map(|it| it[index]).collect()), size)
                }),
            );
        }
        let mean = (speeds.iter().map(|it| it.0.ln()).sum::<f64>() / speeds.len() as f64).exp();
        let (least, size) = speeds
            .iter()
            .min_by(|a, b| a.0.total_cmp(&b.0))
            .context("no size was measured")?;
        rows.push(
            Row::new(
                &format!("Speed of {collective} over `{peer}`, 128 B to 128 MiB"),
                mean,
                "times",
            )
            .at_least(1.2),
        );
        rows.push(
            Row::new(
                &format!("Its time at its worst size, {size} B"),
                1.0 / least,
                "of MPICH's",
            )
            .at_most(1.1),
        );
    }
    Ok(rows)
}

/// MPICH's time over Kymo's, for each size.
fn ratios(bench: &Workbench, collective: &str, repeats: u32, sizes: &[String]) -> Result<Vec<f64>> {
    bench.run(
        &format!("{MPICH} {collective} {repeats} {}", sizes.join(" ")),
        &[],
    )?;
    let theirs = bench
        .text("stdout")?
        .lines()
        .map(str::parse)
        .collect::<Result<Vec<f64>, _>>()?;
    // No tuned thresholds are in this folder.
    let options = format!(
        "--transport host -O 0 -c 0 -w {repeats} -n {repeats} -J own.json --sizes {}",
        sizes.join(",")
    );
    let mut command = bench.command(&format!("kymo collective {collective} {options}"), &[])?;
    anyhow::ensure!(command.status()?.success(), "{}", bench.text("stderr")?);
    let own: Value = serde_json::from_str(&bench.text("own.json")?)?;
    let ratio = |(index, theirs): (usize, f64)| {
        Some(theirs / own["results"][index]["in_place"]["time_us"].as_f64()?)
    };
    theirs
        .into_iter()
        .enumerate()
        .map(ratio)
        .collect::<Option<_>>()
        .context("a size is missing")
}
