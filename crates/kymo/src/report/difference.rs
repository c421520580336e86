//! The result of `kymo diff`. Scripts rely on the JSON's keys.

use kymo_analysis::{Change, Subject};
use kymo_store::Run;
use serde_json::{Value, json};

use super::table::{Table, shortened};
use crate::units::{count, duration};

const ROWS: usize = 10;
const SUBJECTS: [(Subject, &str, &str); 5] = [
    (Subject::Function, "function", "Functions, by their own samples"),
    (Subject::Region, "region", "Regions, by their own time"),
    (Subject::Kernel, "kernel", "Kernels and copies"),
    (Subject::Path, "call_path", "Call paths, innermost first"),
    (Subject::Elapsed, "elapsed", "The whole run"),
];

pub fn name(it: &Change) -> String {
    shortened(&Vec::from_iter(it.names.iter().rev().copied()).join(" < "))
}

pub fn text(all: &[Change], run: &Run) -> String {
    let table = |(subject, _, title): (Subject, &str, &str)| {
        let is_count =
            !run.sampling.is_clock && matches!(subject, Subject::Function | Subject::Path);
        let amount = if is_count { count } else { duration };
        let mut own = Vec::from_iter(all.iter().filter(|it| {
            it.subject == subject && (it.is_significant || subject == Subject::Elapsed)
        }));
        // The largest of either sign are kept, and shown from slower to faster.
        own.sort_by_key(|it| std::cmp::Reverse(it.rise().unsigned_abs()));
        let shown = own.len().min(ROWS);
        own[..shown].sort_by_key(|it| std::cmp::Reverse(it.rise()));
        let mut table = Table::new(title, ["before", "after", "change", ""], "");
        table.first_rows(own, ROWS, |it| {
            let change = format!(
                "{}{}",
                if it.rise() < 0 { "-" } else { "+" },
                amount(it.rise().unsigned_abs())
            );
            (
                [
                    amount(it.times[0]),
                    amount(it.times[1]),
                    change,
                    it.percent().map_or("new".into(), |it| format!("{it:+.1}%")),
                ],
                name(it),
            )
        });
        table.render()
    };
    let verdict = if all.iter().any(|it| it.is_significant) {
        ""
    } else {
        "\nNothing has changed beyond the noise.\n"
    };
    (String::from_iter(SUBJECTS.map(table)) + verdict).split_off(1)
}

pub fn json(all: &[Change], failures: &[&Change]) -> String {
    let describe = |it: &Change| {
        json!({
            "kind": SUBJECTS[it.subject as usize].1, "name": it.names.last(), "stack": (it.subject == Subject::Path).then_some(&it.names),
            "before_ns": it.times[0], "after_ns": it.times[1], "change_ns": it.rise(), "percent": it.percent(), "significant": it.is_significant,
        })
    };
    let (elapsed, others): (Vec<_>, Vec<_>) =
        all.iter().partition(|it| it.subject == Subject::Elapsed);
    let report = json!({
        "elapsed": elapsed.first().map(|it| describe(it)),
        "changes": Value::from_iter(others.into_iter().map(describe)),
        "failures": Value::from_iter(failures.iter().map(|it| describe(it))),
    });
    format!("{report:#}\n")
}
