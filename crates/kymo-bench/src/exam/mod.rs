//! The section `exam`: whether Kymo's first finding names the fault of a program, whether its cost
//! is what repairing the fault gains, and whether healthy programs are left alone.
//!
//! The programs are in `workloads/exam`, and [`manifest`] lists them with their expected answers.
//! A line about each goes to stderr.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `BENCH_PROGRAMS` | Take only these, with commas between: names, folders of `workloads/exam`, `faulty`, `healthy`, or a part such as `part3` |
//! | `BENCH_KYMO` | The `kymo` that records and reports |
//! | `BENCH_KEEP` | A folder that keeps each program's build, times and run. Only what it lacks is made, so a second invocation just scores the runs again |
//! | `BENCH_RECORD` | If set, record again in place of the kept runs. The kept times stay |

mod folder;
mod frames;
mod manifest;
mod program;
mod verdict;

use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::row::Row;
use crate::workbench::Workbench;
use folder::ProgramFolder;
use program::Program;
use verdict::{COST_TOLERANCE_PERCENT, FaultVerdict, HealthVerdict, MIN_GAIN_PERCENT};

/// The verdicts on all programs that were examined.
#[derive(Default)]
struct Verdicts {
    faulty: Vec<FaultVerdict>,
    healthy: Vec<HealthVerdict>,
}

/// Examines the chosen programs, and returns the scores.
pub fn measure(bench: &Workbench) -> Result<Vec<Row>> {
    let root = match std::env::var_os("BENCH_KEEP") {
        Some(path) => PathBuf::from(path),
        None => bench.path("exam"),
    };
    let choice = std::env::var("BENCH_PROGRAMS").ok();
    let mut verdicts = Verdicts::default();
    for program in program::chosen(manifest::PROGRAMS, choice.as_deref())? {
        let folder = bench.in_folder(&root.join(program.name))?;
        examine(program, folder, &mut verdicts).context(program.name)?;
    }
    Ok(scores(&verdicts))
}

fn examine(program: &Program, bench: Workbench, verdicts: &mut Verdicts) -> Result<()> {
    let name = program.name;
    let folder = ProgramFolder::prepare(program, bench)?;
    if std::env::var_os("BENCH_RECORD").is_some() {
        folder.discard_run()?;
    }
    let report = folder.report()?;
    if let Some(fault) = &program.fault {
        let times = folder.times(fault)?;
        let verdict = FaultVerdict::new(fault, &folder.user_functions()?, times, &report);
        eprintln!("{name:<20} {verdict}");
        verdicts.faulty.push(verdict);
    } else {
        let verdict = HealthVerdict::new(&report);
        eprintln!("{name:<20} {verdict}");
        verdicts.healthy.push(verdict);
    }
    Ok(())
}

fn scores(verdicts: &Verdicts) -> Vec<Row> {
    let Verdicts { faulty, healthy } = verdicts;
    let mut rows = Vec::new();
    if !faulty.is_empty() {
        let total = faulty.len();
        let count = |test: fn(&FaultVerdict) -> bool| {
            faulty.iter().filter(|verdict| test(verdict)).count() as f64
        };
        let percent = |test| 100.0 * count(test) / total as f64;
        let right = format!("Of {total} faulty programs, those whose first finding is right");
        let near = format!("Those whose cost is within {COST_TOLERANCE_PERCENT}% of the gain");
        let weak = format!("Repairs that gain under {MIN_GAIN_PERCENT}%, too little to judge by");
        rows.extend([
            Row::new(&right, percent(FaultVerdict::is_right), "%").at_least(90.0),
            Row::new(&near, percent(FaultVerdict::is_cost_near), "%").at_least(85.0),
            Row::new(&weak, count(FaultVerdict::is_gain_weak), "programs").exactly(0.0),
        ]);
    }
    if !healthy.is_empty() {
        let total = healthy.len();
        let accused = healthy.iter().filter(|verdict| !verdict.is_clean()).count();
        let measure = format!("Of {total} healthy programs, those with a false finding");
        rows.push(Row::new(&measure, accused as f64, "programs").at_most(1.0));
    }
    rows
}
