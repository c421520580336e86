//! Whether `kymo collective` is right on a GPU, which the tests do not have. It needs 70 GB there.

use std::sync::Mutex;
use std::thread::ScopedJoinHandle;
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};

use crate::gpu_collective::{TIERS, command, list, rows_written};
use crate::row::Row;
use crate::workbench::{Workbench, repository};

const SEGMENT: u64 = 128 << 20;
/// A stored put, a piece and the limits of `ll`, the other thresholds, and a segment.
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
const ONCE: &str = "-d uint8 -n 1 -w 0";
/// Starting CUDA takes longer than most runs do.
const RUNS_AT_ONCE: usize = 3;
const TIMEOUT_SECONDS: f64 = 1.0;

/// The wrong elements of each operation that a run checks. It must end, and fail only by those.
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
        .flat_map(|it| [&it["out_of_place"], &it["in_place"]]);
    let counts = Vec::from_iter(cells.filter_map(|it| it["wrong"].as_u64()));
    let is_right = counts.iter().all(|it| *it == 0);
    ensure!(
        !counts.is_empty() && status.success() == is_right,
        "{line}: {status} for {counts:?}"
    );
    let (start, wrong) = (
        line.split(" --sizes").next().unwrap_or(line),
        counts.iter().sum::<u64>(),
    );
    eprintln!("{start}: {wrong} wrong in {}", counts.len());
    Ok(counts)
}

fn tally(name: &str, counts: &[u64]) -> Row {
    let name = format!("Wrong bytes in {} operations: {name}", counts.len());
    Row::new(&name, counts.iter().sum::<u64>() as f64, "B").at_most(0.0)
}

/// Each tier, and each collective's own choice.
fn lines(ranks: u64) -> Vec<String> {
    let around = |edges: &[u64]| Vec::from_iter(edges.iter().flat_map(|it| [it - 1, *it, it + 1]));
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
                tier => tier.map(|it| format!(" --tier {it}")).unwrap_or_default(),
            };
            let sizes = list(sizes.iter().map(|it| it * parts));
            lines.push(format!(
                "{collective} --ranks {ranks} -r all {ONCE}{choice} --sizes {sizes}"
            ));
        }
    }
    lines
}

/// The longest runs are first, so that all threads end together.
fn sweep() -> Result<Vec<u64>> {
    let waiting = Mutex::new((1..=8).rev().flat_map(lines));
    let work = || {
        let (bench, mut counts) = (Workbench::new()?, Vec::new());
        while let Some(line) = waiting.lock().ok().and_then(|mut it| it.next()) {
            counts.extend(wrong_counts(&bench, &line, &[])?);
        }
        Ok(counts)
    };
    std::thread::scope(|scope| {
        let threads = [(); RUNS_AT_ONCE].map(|()| scope.spawn(work));
        let join =
            |it: ScopedJoinHandle<_>| it.join().map_err(|_| anyhow!("a thread has panicked"))?;
        threads.into_iter().map(join).collect::<Result<Vec<_>>>()
    })
    .map(|it| it.concat())
}

pub fn bytes(bench: &Workbench) -> Result<Vec<Row>> {
    let (mut large, mut timed) = (Vec::new(), Vec::new());
    for (collective, tiers) in TIERS {
        let line = format!("{collective} --ranks 8 -r 5 {ONCE}");
        let sizes = list([2 << 30, 4 << 30, (4 << 30) + 8]);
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
        tally("every tier and root, 1 to 8 ranks", &sweep()?),
        tally("every tier at 2 GiB, 4 GiB and just beyond", &large),
        tally("with graphs, device timing and one hardware queue", &timed),
    ])
}

pub fn faults(bench: &Workbench) -> Result<Vec<Row>> {
    let source = repository("crates/kymo/tests/programs/faulty_cuda.c");
    bench.run("cc -O1 -shared -fPIC -o faulty.so", &[&source])?;
    let line = |tier| {
        format!(
            "broadcast --ranks 8 -r 7 -O 0 -n 2 -T {TIMEOUT_SECONDS} -d uint8 --tier {tier} --sizes 77776,77777"
        )
    };
    let variables = |fault| [("LD_PRELOAD", "./faulty.so"), ("FAULT", fault)];
    let (mut longest, mut found) = (0f64, Vec::new());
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
    let share = 100.0 * found.iter().filter(|it| **it).count() as f64 / found.len() as f64;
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
