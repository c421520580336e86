//! The sections `gpu-collective-bytes` and `gpu-collective-faults`: whether Kymo's own Broadcast and
//! AllGather deliver every byte on a real GPU, with each of their algorithms (*tiers*), and whether
//! they notice planted faults. The test suite has no GPU to check that on. They need 70 GB there.

use std::sync::Mutex;
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};

use super::collective_command::{TIERS, command, rows_written, size_list};
use crate::row::Row;
use crate::workbench::{Workbench, repository};

/// The size of the segments into which a large transfer is cut.
const SEGMENT: u64 = 128 << 20;
/// The sizes at which the algorithms change their ways, and around which mistakes are likeliest: a
/// stored put, a piece and the limits of `ll`, the other thresholds, and a segment.
const EDGES: [u64; 10] = [
    8,
    128,
    2 << 10,
    4 << 10,
    32 << 10,
    64 << 10,
    256 << 10,
    2 << 20,
    32 << 20,
    SEGMENT,
];
/// The flags that run each operation once, on single bytes.
const ONCE: &str = "-d uint8 -n 1 -w 0";
/// How many commands run side by side, as starting CUDA takes longer than most of them do.
const RUNS_AT_ONCE: usize = 3;
/// For how long a rank waits for another where a fault is planted.
const TIMEOUT_SECONDS: f64 = 1.0;

/// Runs a command, and returns the number of wrong elements in each operation that it has checked.
/// The command must fail if there are any, with status 7, and must not fail otherwise.
fn wrong_counts(bench: &Workbench, line: &str, variables: &[(&str, &str)]) -> Result<Vec<u64>> {
    let status = command(bench, line)?
        .envs(variables.iter().copied())
        .status()?;
    ensure!(
        matches!(status.code(), Some(0 | 7)),
        "{line}: {}",
        bench.text("stderr")?
    );
    let rows = rows_written(bench)?;
    let cells = rows
        .iter()
        .flat_map(|row| [&row["out_of_place"], &row["in_place"]]);
    let counts = Vec::from_iter(cells.filter_map(|cell| cell["wrong"].as_u64()));
    let is_right = counts.iter().all(|count| *count == 0);
    ensure!(
        !counts.is_empty() && status.success() == is_right,
        "{line}: {status} for {counts:?}"
    );
    let start = line.split(" --sizes").next().unwrap_or(line);
    let wrong: u64 = counts.iter().sum();
    eprintln!("{start}: {wrong} wrong in {}", counts.len());
    Ok(counts)
}

fn wrong_bytes_row(name: &str, counts: &[u64]) -> Row {
    let name = format!("Wrong bytes in {} operations: {name}", counts.len());
    Row::new(&name, counts.iter().sum::<u64>() as f64, "B").at_most(0.0)
}

/// Returns the command lines that try each tier, and each collective's own choice, around every edge.
fn lines(ranks: u64) -> Vec<String> {
    let around =
        |edges: &[u64]| Vec::from_iter(edges.iter().flat_map(|&edge| [edge - 1, edge, edge + 1]));
    let mut lines = Vec::new();
    for (collective, tiers) in TIERS {
        for tier in tiers.iter().map(Some).chain([None]) {
            let mut sizes = [vec![1, 2, 3], around(&EDGES)].concat();
            if tier == Some(&"scatter") {
                sizes.extend(around(&[128 * ranks, SEGMENT * ranks]));
            }
            let parts = if collective == "allgather" { ranks } else { 1 };
            let choice = match tier {
                // One block would take most of the time of all.
                Some(&"ll") => " --tier ll --blocks 16".into(),
                Some(tier) => format!(" --tier {tier}"),
                None => String::new(),
            };
            let sizes = size_list(sizes.iter().map(|size| size * parts));
            lines.push(format!(
                "{collective} --ranks {ranks} -r all {ONCE}{choice} --sizes {sizes}"
            ));
        }
    }
    lines
}

/// Runs the [`lines`] of 1 to 8 ranks. The longest are first, so that all threads end together.
fn sweep() -> Result<Vec<u64>> {
    let waiting = Mutex::new((1..=8).rev().flat_map(lines));
    let work = || {
        let bench = Workbench::new()?;
        let mut counts = Vec::new();
        while let Some(line) = waiting.lock().ok().and_then(|mut lines| lines.next()) {
            counts.extend(wrong_counts(&bench, &line, &[])?);
        }
        anyhow::Ok(counts)
    };
    std::thread::scope(|scope| {
        let workers = [(); RUNS_AT_ONCE].map(|()| scope.spawn(work));
        let mut counts = Vec::new();
        for worker in workers {
            counts.extend(
                worker
                    .join()
                    .map_err(|_| anyhow!("a thread has panicked"))??,
            );
        }
        Ok(counts)
    })
}

/// Counts the wrong bytes over all tiers, numbers of ranks and awkward sizes.
pub fn bytes(bench: &Workbench) -> Result<Vec<Row>> {
    let mut large = Vec::new();
    let mut timed = Vec::new();
    for (collective, tiers) in TIERS {
        let line = format!("{collective} --ranks 8 -r 5 {ONCE}");
        let sizes = size_list([2 << 30, 4 << 30, (4 << 30) + 8]);
        for tier in tiers {
            large.extend(wrong_counts(
                bench,
                &format!("{line} --tier {tier} --blocks 16 --sizes {sizes}"),
                &[],
            )?);
        }
        let line = format!("{line} -b 8 -e 64M -f 2 -G 2 -B 1 -H 1");
        timed.extend(wrong_counts(
            bench,
            &line,
            &[("CUDA_DEVICE_MAX_CONNECTIONS", "1")],
        )?);
    }
    Ok(vec![
        wrong_bytes_row("every tier and root, 1 to 8 ranks", &sweep()?),
        wrong_bytes_row("every tier at 2 GiB, 4 GiB and just beyond", &large),
        wrong_bytes_row("with graphs, device timing and one hardware queue", &timed),
    ])
}

/// Plants faults with a library that is preloaded in front of CUDA, and checks that each is noticed.
pub fn faults(bench: &Workbench) -> Result<Vec<Row>> {
    let source = repository("crates/kymo/tests/programs/faulty_cuda.c");
    bench.run("cc -O1 -shared -fPIC -o faulty.so", &[&source])?;
    let line = |tier| {
        format!(
            "broadcast --ranks 8 -r 7 -O 0 -n 2 -T {TIMEOUT_SECONDS} -d uint8 --tier {tier} --sizes 77776,77777"
        )
    };
    let variables = |fault| [("LD_PRELOAD", "./faulty.so"), ("FAULT", fault)];
    let mut longest = 0f64;
    let mut found = Vec::new();
    for (fault, tier, counts) in [("copy", "flat", [0, 7]), ("store", "ring", [1, 1])] {
        found.push(wrong_counts(bench, &line(tier), &variables(fault))? == counts);
    }
    for (fault, tier, words) in [
        ("link", "flat", "rank 1 has failed the self-test"),
        ("error", "flat", "rank 7 has failed"),
        ("death", "flat", "rank 7 has not answered"),
        ("hang", "flat", "rank 7 has not answered"),
        ("absence", "ll", "rank 7 has not answered"),
        ("absence", "ring", "rank 7 has not answered"),
    ] {
        let start = Instant::now();
        let status = command(bench, &line(tier))?
            .envs(variables(fault))
            .status()?;
        longest = longest.max(start.elapsed().as_secs_f64());
        eprint!("{fault}: {}", bench.text("stderr")?);
        found.push(status.code() == Some(1) && bench.text("stderr")?.contains(words));
    }
    let share =
        100.0 * found.iter().filter(|is_found| **is_found).count() as f64 / found.len() as f64;
    let name = format!(
        "Planted faults that are counted exactly or name their rank, of {}",
        found.len()
    );
    Ok(vec![
        Row::new(&name, share, "%").at_least(100.0),
        Row::new(
            &format!("The longest such run with `-T {TIMEOUT_SECONDS}`, its start included"),
            longest,
            "s",
        ),
    ])
}
