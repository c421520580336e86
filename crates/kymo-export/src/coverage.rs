//! Writes coverage as rocprofiler-systems does: `coverage.json` and `coverage.txt`.
//!
//! A *point* is a function or a basic block, with the number of times that it has run.

use std::collections::BTreeMap;
use std::io::{self, Write};

use kymo_analysis::{Coverage, finest_points};
use kymo_store::{CoveragePoint, Run, file_name};
use serde_json::{Value, json};

use crate::writer::one_line;

/// What AMD's format calls a point's module: its source file, or else its binary.
fn module<'a>(point: &CoveragePoint, run: &'a Run) -> &'a str {
    run.text(point.lines.first().map_or(point.module, |(file, _)| *file))
}

fn line(point: &CoveragePoint) -> u32 {
    point.lines.first().map_or(0, |(_, line)| *line)
}

/// Such as `parse [main.c:12]`.
fn label(point: &CoveragePoint, run: &Run) -> String {
    let function = run.text(point.function);
    let file = file_name(module(point, run));
    match line(point) {
        0 => format!("{function} [{file}]"),
        line => format!("{function} [{file}:{line}]"),
    }
}

/// The coverage of one kind of thing: addresses, modules or functions.
struct Summary {
    /// The things that have run.
    covered: Vec<Value>,
    /// All of them.
    possible: Vec<Value>,
    share: f64,
}

/// Groups the points by `key`. A group is covered if any of its points has run.
fn summarise<K: Ord + Into<Value>>(run: &Run, key: impl Fn(&CoveragePoint) -> K) -> Summary {
    let mut groups = BTreeMap::new();
    for point in finest_points(run) {
        *groups.entry(key(point)).or_insert(0) |= point.count;
    }
    let mut summary = Summary {
        covered: Vec::new(),
        possible: Vec::new(),
        share: Coverage::of(groups.values().copied()).share(),
    };
    for (key, count) in groups {
        let key: Value = key.into();
        if count > 0 {
            summary.covered.push(key.clone());
        }
        summary.possible.push(key);
    }
    summary
}

/// Writes `coverage.json`: the totals, and then each point.
pub fn json(run: &Run, out: &mut impl Write) -> io::Result<()> {
    let points = Coverage::of(finest_points(run).map(|point| point.count));
    let mut summary = json!({"count": points.hit, "size": points.total});
    for (kind, found) in [
        ("addresses", summarise(run, |point| point.address)),
        ("modules", summarise(run, |point| module(point, run))),
        (
            "functions",
            summarise(run, |point| run.text(point.function)),
        ),
    ] {
        summary["covered"][kind] = found.covered.into();
        summary["possible"][kind] = found.possible.into();
        summary["coverage"][kind] = found.share.into();
    }
    summary["coverage"]["total"] = points.share().into();
    write!(
        out,
        r#"{{"rocprofsys":{{"coverage":{{"summary":{summary},"details":["#
    )?;
    for (index, point) in finest_points(run).enumerate() {
        let detail = json!({
            "count": point.count,
            "line": line(point),
            "address": point.address,
            "module": module(point, run),
            "function": run.text(point.function),
            "source": label(point, run),
        });
        write!(out, "{}\n{detail}", if index == 0 { "" } else { "," })?;
    }
    out.write_all(b"]}}}\n")
}

/// Writes `coverage.txt`: a line for each point, with its count, its address and its label.
pub fn text(run: &Run, out: &mut impl Write) -> io::Result<()> {
    for point in finest_points(run) {
        let label = one_line(&label(point, run));
        writeln!(out, "{:>8}  {:>#8x}  {label}", point.count, point.address)?;
    }
    Ok(())
}
