//! The result of `kymo diff`. Scripts rely on the JSON's keys.

use kymo_analysis::{Change, Named, Subject};
use kymo_store::Run;
use serde_json::{Value, json};

use super::naming::identified;
use super::table::{Table, shortened, with_flags};
use crate::units::{count, duration};

const ROWS: usize = 10;
const TOTALS: [Subject; 3] = [Subject::Elapsed, Subject::AllFunctions, Subject::AllRegions];
const TABLES: [(&[Subject], &str); 5] = [
    (&[Subject::Function], "Functions, by their own samples"),
    (&[Subject::Region], "Regions, by their own time"),
    (&[Subject::Kernel], "Kernels and copies"),
    (&[Subject::Path], "Call paths, innermost first"),
    (&TOTALS, "The whole run"),
];
const OTHER: &str = "[other]";

fn kind(subject: Subject) -> &'static str {
    match subject {
        Subject::Function => "function",
        Subject::Region => "region",
        Subject::Kernel => "kernel",
        Subject::Path => "call_path",
        Subject::Elapsed => "elapsed",
        Subject::AllFunctions | Subject::AllRegions => "total",
    }
}

fn label(named: Option<Named<'_>>) -> &str {
    named.map_or(OTHER, |named| &named.name.text)
}

pub fn name(change: &Change) -> String {
    match change.subject {
        Subject::Elapsed => "elapsed time".into(),
        Subject::AllFunctions => "the sum of all samples".into(),
        Subject::AllRegions => "the sum of all regions".into(),
        _ => {
            let labels = change.names.iter().rev().map(|named| label(*named));
            shortened(&Vec::from_iter(labels).join(" < "))
        }
    }
}

fn row(change: &Change, run: &Run) -> ([String; 5], String) {
    let is_sampled = matches!(
        change.subject,
        Subject::Function | Subject::Path | Subject::AllFunctions
    );
    let amount = if is_sampled && !run.sampling.is_clock {
        count
    } else {
        duration
    };
    let sign = if change.rise() < 0 { "-" } else { "+" };
    let figures = [
        amount(change.times[0]),
        amount(change.times[1]),
        format!("{sign}{}", amount(change.rise().unsigned_abs())),
        if change.noise > 0.0 {
            format!("±{}", amount(change.noise as u64))
        } else {
            String::new()
        },
        change
            .percent()
            .map_or("new".into(), |percent| format!("{percent:+.1}%")),
    ];
    (
        figures,
        with_flags(
            &name(change),
            if change.is_shared {
                " [like the rest]"
            } else {
                ""
            },
        ),
    )
}

pub fn text(all: &[Change], run: &Run) -> String {
    let mut text = String::new();
    for (subjects, title) in TABLES {
        let mut changes = Vec::from_iter(all.iter().filter(|change| {
            subjects.contains(&change.subject)
                && (change.is_significant || change.subject == Subject::Elapsed)
        }));
        // The largest of either sign are kept, and shown from slower to faster.
        changes.sort_by_key(|change| std::cmp::Reverse(change.rise().unsigned_abs()));
        let shown = changes.len().min(ROWS);
        changes[..shown].sort_by_key(|change| std::cmp::Reverse(change.rise()));
        let mut table = Table::new(title, ["before", "after", "change", "noise", ""], "");
        table.first_rows(changes, ROWS, |change| row(change, run));
        text += &table.render();
    }
    if !all.iter().any(|change| change.is_significant) {
        text += "\nNothing has changed beyond the noise.\n";
    }
    text.split_off(1)
}

fn describe(change: &Change) -> Value {
    let plain = |named: &Option<Named>| named.map_or(OTHER, |named| named.name.plain()).to_owned();
    let is_path = change.subject == Subject::Path;
    let name = change.names.last().map_or_else(|| name(change), plain);
    let row = json!({
        "kind": kind(change.subject),
        "name": name,
        "label": name,
        "file": null,
        "first_line": null,
        "module": null,
        "stack": is_path.then(|| Vec::from_iter(change.names.iter().map(plain))),
        "labels": is_path.then(|| Vec::from_iter(change.names.iter().map(|named| label(*named)))),
        "before_ns": change.times[0],
        "after_ns": change.times[1],
        "change_ns": change.rise(),
        "noise_ns": change.noise as u64,
        "percent": change.percent(),
        "significant": change.is_significant,
        "shared": change.is_shared,
    });
    match change.names.last() {
        Some(Some(named)) => identified(row, named.name, named.run),
        _ => row,
    }
}

pub fn json(all: &[Change], failures: &[&Change]) -> String {
    let list = |is_wanted: &dyn Fn(Subject) -> bool| {
        Vec::from_iter(
            all.iter()
                .filter(|change| is_wanted(change.subject))
                .map(describe),
        )
    };
    let report = json!({
        "elapsed": list(&|subject| subject == Subject::Elapsed).first(),
        "totals": list(&|subject| kind(subject) == "total"),
        "changes": list(&|subject| !TOTALS.contains(&subject)),
        "failures": Value::from_iter(failures.iter().map(|change| describe(change))),
    });
    format!("{report:#}\n")
}
