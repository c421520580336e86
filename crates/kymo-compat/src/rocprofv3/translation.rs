//! Translates the flags of one rocprofv3 job into those of `kymo run`.

use anyhow::{Result, anyhow, bail, ensure};
use kymo_devices::counting::KernelChoice;

use super::domains;
use crate::flags::CommandLine;
use crate::tool::{Tool, variable};
use crate::words::{self, flags_that_are_on, items};

pub const BETA_VARIABLE: &str = "ROCPROFILER_PC_SAMPLING_BETA_ENABLED";

/// The units of time, each with its length in seconds.
const UNITS: [(&str, f64); 6] = [
    ("hour", 3600.0),
    ("min", 60.0),
    ("sec", 1.0),
    ("msec", 1e-3),
    ("usec", 1e-6),
    ("nsec", 1e-9),
];
/// What the names of AMD's hardware counters begin with.
const BLOCKS: [&str; 12] = [
    "SQ", "SQC", "GRBM", "TA", "TD", "TCP", "TCC", "TCA", "SPI", "CPC", "CPF", "GL2C",
];
const SHORTEST_WINDOW: f64 = 0.001;
const PC_SAMPLING: [&str; 3] = [
    "--pc-sampling-method",
    "--pc-sampling-unit",
    "--pc-sampling-interval",
];
/// The flags that matter only for counters, each with Kymo's name for it.
const FOR_COUNTERS: [(&str, &str); 4] = [
    ("--kernel-include-regex", "--kernels"),
    ("--kernel-exclude-regex", "--exclude-kernels"),
    ("--kernel-iteration-range", "--kernel-launches"),
    ("--extra-counters", "--extra-counters"),
];

/// The flags of `kymo run` for a job.
pub fn flags(tool: &Tool, line: &CommandLine) -> Result<Vec<String>> {
    let has_calls = domains::traced(line)
        .iter()
        .any(|flag| flag.starts_with("--hip") || flag.starts_with("--hsa"));
    let switches = [
        ("--no-sample", true),
        ("--gpu-api=all", has_calls),
        ("--kokkos", line.is_on("--kokkos-trace")),
        ("--profiler-api", line.is_on("--selected-regions")),
    ];
    let mut flags = flags_that_are_on(&switches);
    flags.extend([periods(line)?, counters(tool, line)?, pc_sampling(line)?].concat());
    Ok(flags)
}

/// The flags for the windows of time that `--collection-period` asks for.
fn periods(line: &CommandLine) -> Result<Vec<String>> {
    let unit = UNITS
        .iter()
        .find(|(name, _)| Some(*name) == line.value("--collection-period-unit"));
    let seconds = |text: &str| {
        Some(text.parse::<f64>().ok()? * unit.map_or(1.0, |(_, seconds)| *seconds))
            .filter(|seconds| (0.0..=words::MAX_SECONDS).contains(seconds))
    };
    let period = |text: &str| {
        let [delay, duration, count] = Vec::from_iter(text.split(':'))[..] else {
            return None;
        };
        let duration = seconds(duration).filter(|seconds| *seconds >= SHORTEST_WINDOW)?;
        Some(format!(
            "--period={}:{duration}:{}",
            seconds(delay)?,
            count.parse::<u32>().ok()?
        ))
    };
    let mut flags = Vec::new();
    for given in line.uses("--collection-period") {
        for text in given.values.iter().flat_map(|value| items(value)) {
            let Some(flag) = period(text) else {
                bail!(
                    "{}: write DELAY:DURATION:REPEAT, with a duration of 1 ms or more, not \
                     {text:?}",
                    given.place
                )
            };
            flags.push(flag);
        }
    }
    Ok(flags)
}

/// Spells the name of one of AMD's hardware counters as its library does: in capitals, but with a
/// final `_sum`, `_avr`, `_min` or `_max` in lower case.
fn in_amds_case(name: &str) -> String {
    let upper = name.to_uppercase();
    let is_amds = upper
        .split_once('_')
        .is_some_and(|(block, rest)| BLOCKS.contains(&block) && !rest.starts_with('_'));
    match upper.rsplit_once('_') {
        _ if !is_amds => name.into(),
        Some((stem, ending @ ("SUM" | "AVR" | "MIN" | "MAX"))) => {
            format!("{stem}_{}", ending.to_lowercase())
        }
        _ => upper,
    }
}

fn counters(tool: &Tool, line: &CommandLine) -> Result<Vec<String>> {
    // A user's own counters may be spelled in any way.
    let spelled = |text: &str| {
        if line.has("--extra-counters") {
            text.into()
        } else {
            in_amds_case(text)
        }
    };
    let names = line
        .values("--pmc")
        .into_iter()
        .flat_map(items)
        .map(spelled);
    let mut flags = Vec::from_iter(names.map(|name| format!("--gpu-counters={name}")));
    for (name, own) in FOR_COUNTERS {
        let Some(given) = line.uses(name).last() else {
            continue;
        };
        let mut value = given.values.join(",");
        if !line.has("--pmc") {
            tool.notice(format_args!(
                "{} has no effect without counters",
                given.place
            ));
            continue;
        } else if name == "--kernel-iteration-range" {
            value = Vec::from_iter(items(&value.replace(['[', ']'], " "))).join(",");
            KernelChoice::parse_launches(&value)
                .map_err(|error| anyhow!("{}: {error}", given.place))?;
        }
        flags.push(format!("{own}={value}"));
    }
    Ok(flags)
}

fn pc_sampling(line: &CommandLine) -> Result<Vec<String>> {
    let Some(first) = PC_SAMPLING.iter().find_map(|name| line.uses(name).next()) else {
        return Ok(Vec::new());
    };
    let place = &first.place;
    let [Some(method), Some(unit), Some(interval)] = PC_SAMPLING.map(|name| line.value(name))
    else {
        bail!(
            "{place}: PC sampling needs all of {}",
            PC_SAMPLING.join(", ")
        );
    };
    let is_accepted = line.is_on("--pc-sampling-beta-enabled") || variable(BETA_VARIABLE).is_some();
    ensure!(
        is_accepted,
        "{place}: PC sampling is a beta. Accept that with --pc-sampling-beta-enabled"
    );
    let own_unit = if method == "stochastic" {
        "cycles"
    } else {
        "time"
    };
    ensure!(
        unit == own_unit,
        "{place}: the unit of {method} is {own_unit}, not {unit}"
    );
    ensure!(interval != "0", "{place}: write an interval above 0");
    ensure!(
        !line.has("--pmc"),
        "{place}: PC sampling cannot be used with counters. Make two jobs"
    );
    Ok(vec![
        format!("--pc-sampling={method}"),
        format!("--pc-sampling-interval={interval}"),
    ])
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_amds_hardware_counters_change_their_case() {
        let names = [
            "sq_waves",
            "TCC_HIT_SUM",
            "VALUBusy",
            "sm__cycles_active.sum",
            "memory",
        ];
        let spelled = [
            "SQ_WAVES",
            "TCC_HIT_sum",
            "VALUBusy",
            "sm__cycles_active.sum",
            "memory",
        ];
        assert_eq!(names.map(super::in_amds_case), spelled);
    }
}
