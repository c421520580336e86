//! A run's summary, for people and for scripts.
#![allow(missing_docs)]

mod causal;
pub mod columns;
mod communicators;
pub mod counter_list;
mod course;
pub mod difference;
pub mod findings;
mod gaps;
mod gpu;
mod hardware;
pub mod html;
pub mod json;
mod naming;
mod parallel;
mod profile;
pub mod query;
pub mod reading;
mod regions;
mod table;
pub mod terminal;
pub mod text;
mod tree;
pub mod units;
pub mod verdicts;
pub mod within;

use std::collections::BTreeMap;

use kymo_store::{Category, Run, Unpatched};

pub use gaps::gaps;

#[derive(Default, serde::Serialize)]
struct FunctionCounts {
    exact: u64,
    estimated: u64,
    skipped: u64,
}

fn function_counts(run: &Run) -> FunctionCounts {
    let sum =
        |lists: &BTreeMap<_, Vec<_>>| lists.values().map(|names| names.len() as u64).sum::<u64>();
    run.modules
        .iter()
        .fold(FunctionCounts::default(), |all, module| FunctionCounts {
            exact: all.exact + module.exact,
            estimated: all.estimated + sum(&module.estimated),
            skipped: all.skipped + sum(&module.skipped),
        })
}

fn regions(run: &Run) -> Vec<Category> {
    run.categories().filter(|it| it.is_region()).collect()
}

/// By name.
fn unpatched(run: &Run) -> BTreeMap<&str, Unpatched> {
    run.unpatched
        .iter()
        .map(|it| (run.text(it.name), *it))
        .collect()
}

/// In nanoseconds from the start. One that was still open has no end.
fn windows(run: &Run) -> Option<Vec<(u64, Option<u64>)>> {
    let since = |time: u64| time.saturating_sub(run.start.time.0);
    let all = run.windows.as_ref()?.iter();
    Some(
        all.map(|it| {
            (
                since(it.from.0),
                (it.to.0 != u64::MAX).then(|| since(it.to.0)),
            )
        })
        .collect(),
    )
}
