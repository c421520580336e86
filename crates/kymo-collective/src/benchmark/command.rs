//! Runs `kymo collective` from its flags to its exit status: starts the ranks, tunes if asked,
//! measures every size, and prints the table and writes the JSON.

use std::fs::{self, File};
use std::io::{self, Write};
use std::ops::ControlFlow;
use std::path::Path;

use anyhow::{Result, anyhow};
use kymo_report::terminal::{Usage, print, printable, unless_closed, warn};
use serde_json::json;

use crate::benchmark::flags::Flags;
use crate::benchmark::measuring::Benchmark;
use crate::benchmark::results::{Row, Totals};
use crate::benchmark::start::start_group;
use crate::benchmark::sweep::Sweep;
use crate::benchmark::{table, tuned};
use crate::operation::Collective;
use crate::variables::{policy_from_variables, wants_self_test};

/// The exit status of nccl-tests after wrong results or too little bandwidth.
const FAILED: u8 = 7;

/// Runs the benchmark, and returns its exit status.
/// The process must have no other thread, as the ranks may be forked.
pub fn run(flags: Flags) -> Result<u8> {
    let mut sweep = Sweep::new(&flags)?;
    let (inherited, warnings) = policy_from_variables(sweep.collective, &variable);
    for warning in warnings {
        warn(warning);
    }
    sweep.policy = sweep.policy.or(inherited);
    let wanted_busbw = wanted_bandwidth()?;
    let json_path = flags.nccl_tests.output_file.as_deref();
    if flags.nccl_tests.run_cycles == 0 && json_path.is_some() {
        return Err(
            Usage("-J is written at the end, and -N 0 has none. Give -N a number".into()).into(),
        );
    }

    let mut group = start_group(&sweep)?;
    sweep.policy.resident_blocks = group.resident_blocks();
    let transport = if group.gpus() == 0 { "host" } else { "cuda" };
    if wants_self_test(&variable) {
        group.self_test()?;
    }
    if let Some(path) = json_path {
        // The file is tried first, so that a bad path does not cost a run.
        File::options()
            .append(true)
            .create(true)
            .open(path)
            .map_err(|error| unwritable(path, error))?;
    }
    if flags.tune {
        tuned::tune(&mut *group, &sweep)?;
    }

    let mut policy = sweep.policy;
    let mut header = String::new();
    if let Some(tuned) = tuned::load(&*group, &sweep) {
        policy = policy.or(tuned.crossovers.into());
        header = format!(
            "# Tuned thresholds: {}\n",
            printable(&tuned.path.to_string_lossy())
        );
    }
    header += &table::header(&sweep, &policy, &flags.nccl_tests, &group.locations());
    print(&header)?;

    let mut totals = Totals::default();
    let mut rows = Vec::new();
    let mut benchmark = Benchmark {
        group: &mut *group,
        sweep: &sweep,
        policy,
        flags: &flags,
    };
    let measured = benchmark.run(|row| {
        totals.add(&row);
        let printed = print_row(&row, sweep.collective, &flags);
        if json_path.is_some() {
            rows.push(row);
        }
        printed
    });
    let ended = measured.and_then(|()| Ok(group.finish()?));

    // The rows before a failure are kept too.
    if let Some(path) = json_path {
        let results = json!({
            "collective": sweep.collective.name(),
            "transport": transport,
            "ranks": sweep.ranks,
            "complete": ended.is_ok(),
            "results": rows,
            "failed_checks": totals.failed_checks,
            "average_busbw": totals.mean_busbw(),
        });
        fs::write(path, format!("{results:#}\n")).map_err(|error| unwritable(path, error))?;
    }
    ended?;
    print(&table::footer(&totals, sweep.collective, wanted_busbw))?;
    let has_passed =
        totals.failed_checks == 0 && wanted_busbw.is_none_or(|wanted| totals.reaches(wanted));
    Ok(if has_passed { 0 } else { FAILED })
}

fn variable(name: &str) -> Option<String> {
    std::env::var_os(name).map(|value| value.to_string_lossy().into())
}

/// The mean bus bandwidth, in GB/s, below which the run is to count as failed.
fn wanted_bandwidth() -> Result<Option<f64>, Usage> {
    let text = variable("NCCL_TESTS_MIN_BW").unwrap_or_default();
    if text.trim().is_empty() {
        return Ok(None);
    }
    match text.trim().parse() {
        Ok(bandwidth) => Ok(Some(bandwidth)),
        Err(_) => Err(Usage(format!(
            "NCCL_TESTS_MIN_BW: write GB/s as a number such as 12.5, not {text:?}"
        ))),
    }
}

fn unwritable(path: &Path, error: io::Error) -> anyhow::Error {
    anyhow!(
        "cannot write {}: {error}. Choose another -J",
        path.display()
    )
}

/// Prints a row, and says whether to go on: endless cycles end when their reader does.
fn print_row(row: &Row, collective: Collective, flags: &Flags) -> Result<ControlFlow<()>> {
    let mut text = table::row_line(row);
    if flags.gpu.add_device_line() {
        text.extend(table::device_line(row, collective));
    }
    let written = io::stdout().write_all(text.as_bytes());
    let should_stop = written.is_err() && flags.nccl_tests.run_cycles == 0;
    unless_closed(written)?;
    Ok(if should_stop {
        ControlFlow::Break(())
    } else {
        ControlFlow::Continue(())
    })
}
