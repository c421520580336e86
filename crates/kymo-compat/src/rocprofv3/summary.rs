//! Writes rocprofv3's summary: tables with the calls and times of each kernel or function.

use std::cmp::Reverse;
use std::path::PathBuf;

use anyhow::Result;
use kymo_export::DomainStatistics;
use regex::Regex;

use crate::flags::CommandLine;
use crate::tool::Tool;
use crate::words::{aligned, text_of};
use crate::{files, output};

/// The units of time, each with its length in nanoseconds.
const UNITS: [(&str, f64); 4] = [("nsec", 1.0), ("usec", 1e3), ("msec", 1e6), ("sec", 1e9)];

fn table(title: &str, domains: &[&DomainStatistics], (unit, scale): (&str, f64)) -> String {
    let mut rows = Vec::from_iter(domains.iter().flat_map(|all| {
        all.each
            .iter()
            .map(|(name, statistics)| (*name, all.domain, statistics))
    }));
    rows.sort_by_key(|(name, _, statistics)| (Reverse(statistics.total), *name));
    let whole = domains
        .iter()
        .map(|domain| domain.all.total as f64)
        .sum::<f64>()
        .max(1.0);
    let heading = format!(
        "NAME,DOMAIN,CALLS,DURATION ({unit}),AVERAGE ({unit}),PERCENT (INC),MIN ({unit}),MAX \
         ({unit}),STDDEV"
    );
    let time =
        |nanoseconds: f64| format!("{:.*}", scale.log10().round() as usize, nanoseconds / scale);
    let body = rows.into_iter().map(|(name, domain, statistics)| {
        vec![
            name.replace(char::is_control, " "),
            domain.into(),
            statistics.calls.to_string(),
            time(statistics.total as f64),
            time(statistics.mean()),
            format!("{:.6}", 100.0 * statistics.total as f64 / whole),
            time(statistics.min as f64),
            time(statistics.max as f64),
            time(statistics.variance().sqrt()),
        ]
    });
    let cells = Vec::from_iter(
        [heading.split(',').map(String::from).collect()]
            .into_iter()
            .chain(body),
    );
    let mut lines = Vec::from_iter(
        aligned(&cells, " | ")
            .iter()
            .map(|row| format!("    | {row} |")),
    );
    lines.insert(
        1,
        format!(
            "    |{}|",
            "-".repeat(lines[0].chars().count() - "    ||".len())
        ),
    );
    format!("\n    ROCPROFV3 {title}SUMMARY:\n\n{}", text_of(lines))
}

/// Writes the tables that the command line asks for, if any. A file for them starts with `stem`.
pub fn write(
    tool: &Tool,
    line: &CommandLine,
    domains: &[DomainStatistics],
    stem: &str,
) -> Result<()> {
    let unit = UNITS
        .into_iter()
        .find(|(name, _)| Some(*name) == line.value("--summary-units"))
        .unwrap_or(UNITS[0]);
    let mut text = String::new();
    for of_domain in domains
        .iter()
        .filter(|_| line.is_on("--summary-per-domain"))
    {
        text += &table(&format!("{} ", of_domain.domain), &[of_domain], unit);
    }
    for pattern in line.values("--summary-groups") {
        let regex = Regex::new(pattern)?;
        let group = Vec::from_iter(
            domains
                .iter()
                .filter(|domain| regex.is_match(domain.domain)),
        );
        if group.is_empty() {
            tool.warn(format_args!(
                "--summary-groups '{pattern}' matches no domain that has records"
            ));
        } else {
            text += &table(
                &(Vec::from_iter(group.iter().map(|member| member.domain)).join(" + ") + " "),
                &group,
                unit,
            );
        }
    }
    if line.is_on("--summary") {
        text += &table("", &Vec::from_iter(domains), unit);
    }
    match line.value("--summary-output-file") {
        Some(_) if text.is_empty() => {
            tool.warn("--summary-output-file has nothing to hold. Add --summary")
        }
        None | Some("stderr") => output::print_aside(&text),
        Some("stdout") => output::print(&text)?,
        Some(name) => {
            let path = PathBuf::from(format!("{stem}{}.txt", name.trim_end_matches(".txt")));
            files::write(&path, text)?;
            tool.say_written(&path);
        }
    }
    Ok(())
}
