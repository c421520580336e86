//! Coverage, as rocprofiler-systems writes it: `coverage.json` and `coverage.txt`.

use std::collections::BTreeMap;
use std::io::{self, Write};

use kymo_analysis::{Coverage, finest_points};
use kymo_store::{Point, Run, file_name};
use serde_json::{Value, json};

/// Its source file, or else its binary.
fn module<'a>(point: &Point, run: &'a Run) -> &'a str {
    run.text(point.lines.first().map_or(point.module, |(file, _)| *file))
}

fn line(point: &Point) -> u32 {
    point.lines.first().map_or(0, |(_, line)| *line)
}

fn label(point: &Point, run: &Run) -> String {
    let line = Some(line(point))
        .filter(|line| *line > 0)
        .map(|line| format!(":{line}"));
    format!(
        "{} [{}{}]",
        run.text(point.function),
        file_name(module(point, run)),
        line.unwrap_or_default()
    )
}

/// The keys that were hit, all keys, and the share of the first.
fn by<K: Ord + Into<Value>>(run: &Run, key: impl Fn(&Point) -> K) -> [Value; 3] {
    let mut counts = BTreeMap::new();
    finest_points(run).for_each(|point| *counts.entry(key(point)).or_insert(0) |= point.count);
    let share = Coverage::of(counts.values().copied()).share();
    let all: Vec<(Value, u64)> = counts
        .into_iter()
        .map(|(key, count)| (key.into(), count))
        .collect();
    let hit = all
        .iter()
        .filter(|(_, count)| *count > 0)
        .map(|(key, _)| key.clone())
        .collect();
    [
        hit,
        all.into_iter().map(|(key, _)| key).collect(),
        share.into(),
    ]
}

pub fn json(run: &Run, out: &mut impl Write) -> io::Result<()> {
    let kinds = [
        by(run, |it| it.address),
        by(run, |it| module(it, run)),
        by(run, |it| run.text(it.function)),
    ];
    let [covered, possible, mut shares] = [0, 1, 2].map(|index| {
        json!({"addresses": kinds[0][index], "modules": kinds[1][index], "functions": kinds[2][index]})
    });
    let points = Coverage::of(finest_points(run).map(|it| it.count));
    shares["total"] = points.share().into();
    let summary = json!({"count": points.hit, "size": points.total, "covered": covered, "possible": possible, "coverage": shares});
    write!(
        out,
        r#"{{"rocprofsys":{{"coverage":{{"summary":{summary},"details":["#
    )?;
    for (index, it) in finest_points(run).enumerate() {
        let detail = json!({
            "count": it.count, "line": line(it), "address": it.address, "module": module(it, run),
            "function": run.text(it.function), "source": label(it, run),
        });
        write!(out, "{}\n{detail}", if index == 0 { "" } else { "," })?;
    }
    out.write_all(b"]}}}\n")
}

pub fn text(run: &Run, out: &mut impl Write) -> io::Result<()> {
    finest_points(run).try_for_each(|it| {
        writeln!(
            out,
            "{:>8}  {:>#8x}  {}",
            it.count,
            it.address,
            crate::writer::one_line(&label(it, run))
        )
    })
}
