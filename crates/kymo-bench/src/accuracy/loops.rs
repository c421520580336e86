//! The section `loops`: how often the sampling clock keeps step with a program's loop.
//!
//! Samples that always fall at the same place in a loop give wrong shares. The workload's loop has
//! an exact period, which it chooses at random in each run.

use anyhow::Result;

use super::profilers::{Profiler, Setup};
use super::programs::RANDOM_LOOP;
use super::score::Score;
use crate::row::Row;
use crate::workbench::Workbench;

const RUNS: usize = 100;
/// Each run needs one CPU for its program and one for its recorder.
const CPUS_PER_RUN: usize = 2;

/// Measures the errors of many runs, which are made side by side in folders of their own.
pub fn measure(_: &Workbench) -> Result<Vec<Row>> {
    let workers = (std::thread::available_parallelism()?.get() / CPUS_PER_RUN).max(1);
    let mut errors = Vec::new();
    std::thread::scope(|scope| {
        let start_worker = |_| scope.spawn(|| largest_errors(RUNS.div_ceil(workers)));
        for worker in Vec::from_iter((0..workers).map(start_worker)) {
            errors.extend(worker.join().expect("a worker has panicked")?);
        }
        anyhow::Ok(())
    })?;

    let runs = errors.len();
    let mean = errors.iter().sum::<f64>() / runs as f64;
    let largest = errors.iter().copied().fold(0.0, f64::max);
    Ok(vec![
        Row::new(
            &format!("Mean error over {runs} loops of random periods"),
            mean,
            "points",
        ),
        Row::new("The largest error in those loops", largest, "points").at_most(3.0),
        Row::new(
            "Loops with an error of over 3 points",
            errors.iter().filter(|error| **error > 3.0).count() as f64,
            "runs",
        ),
    ])
}

/// Records the loop so many times, and returns the largest error of a share in each run.
fn largest_errors(runs: usize) -> Result<Vec<f64>> {
    let bench = Workbench::new()?;
    let setup = Setup::new(&bench)?;
    RANDOM_LOOP.build(&bench)?;
    let mut errors = Vec::new();
    for _ in 0..runs {
        let (truth, profile) = setup.record(Profiler::Kymo, &RANDOM_LOOP)?;
        errors.push(Score::new(&truth, &profile, RANDOM_LOOP.scoring).largest_error());
    }
    Ok(errors)
}
