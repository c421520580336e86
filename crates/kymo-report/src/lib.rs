//! A run's summary, for people and for scripts.
#![allow(missing_docs)]

mod causal;
pub mod columns;
mod communicators;
pub mod counter_list;
mod course;
pub mod difference;
pub mod findings;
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

use kymo_analysis::{MAX_PATHS, Summary};
use kymo_store::{Category, Run, Unpatched};

use crate::units::count;

const EXAMPLES: usize = 3;
/// Truncated samples are a gap from this many on, if they are also one in fifty.
const NOTABLE_TRUNCATED: u64 = 10;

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

/// Everything that was asked for and is not in the report.
pub fn gaps(run: &Run, summary: Option<&Summary>) -> Vec<String> {
    let mut gaps = Vec::from_iter(
        run.damage_gaps()
            .iter()
            .chain(&run.gaps)
            .map(ToString::to_string),
    );
    for module in &run.modules {
        let effects = [
            (
                &module.skipped,
                "not traced, so their time counts for their callers",
            ),
            (
                &module.estimated,
                "counted exactly, but may seem to end late",
            ),
        ];
        for (lists, effect) in effects {
            gaps.extend(lists.iter().map(|(reason, names)| {
                let examples = names[..names.len().min(EXAMPLES)].join(", ");
                let more = if names.len() > EXAMPLES { ", …" } else { "" };
                let (number, path) = (count(names.len() as u64), &module.path);
                format!("{number} function(s) of {path} are {effect}: {reason} ({examples}{more})")
            }));
        }
    }
    if !run.unpatched.is_empty() {
        gaps.push(format!(
            "{} function(s) and loop(s) were unpatched to keep within --budget. Their counts are partial, \
             and their later time counts for their callers. Raise it, or select fewer",
            count(unpatched(run).len() as u64)
        ));
    }
    if let Some(profile) = summary.map(|summary| &summary.profile)
        && profile.truncated >= NOTABLE_TRUNCATED.max(profile.on_cpu.root().calls / 50)
    {
        gaps.push(format!(
            "{} samples lack their outer frames, and stand under [truncated]: their stacks are deep \
             and change quickly, or their code has no unwind tables. Try --stack-copy 63K",
            count(profile.truncated)
        ));
    }
    let trees = summary.iter().flat_map(|it| {
        [
            &it.tree,
            &it.profile.on_cpu,
            &it.profile.off_cpu,
            &it.gpu_by_range,
            &it.gpu_by_stack,
        ]
    });
    if trees.into_iter().any(|tree| tree.is_folded()) {
        gaps.push(format!(
            "Call paths after the first {} are folded into [other]; regions' totals and functions' own samples are whole. \
             Narrow the time with --from and --to",
            count(MAX_PATHS as u64)
        ));
    }
    gaps
}
