//! Lists the gaps of a report: the notes that say what was asked for and is missing.
//!
//! Most gaps were written into the run (the stored recording) by the recorder. The others show only
//! when the run is read, and are worded here.

use std::collections::BTreeSet;

use kymo_analysis::{MAX_PATHS, Summary};
use kymo_store::{Gap, ModuleTracing, Run};

use crate::units::count;

/// How many functions a gap names.
const EXAMPLES: usize = 3;
/// Truncated samples are a gap from this many on...
const MIN_TRUNCATED: u64 = 10;
/// ...if they are also one in this many of all samples.
const TRUNCATED_ONE_IN: u64 = 50;

/// Every gap of `run`. Without a `summary`, those that only its events would show are left out.
pub fn gaps(run: &Run, summary: Option<&Summary>) -> Vec<Gap> {
    let mut gaps = run.damage_gaps();
    gaps.extend(run.gaps.iter().cloned());
    for module in &run.modules {
        gaps.extend(imperfectly_traced(module));
    }
    gaps.extend(unpatched(run));
    gaps.extend(summary.and_then(truncated_samples));
    gaps.extend(summary.and_then(folded_paths));
    gaps
}

/// A gap for each reason why functions of `module` could not be traced exactly.
fn imperfectly_traced(module: &ModuleTracing) -> Vec<Gap> {
    let kinds = [
        (
            "skipped_functions",
            &module.skipped,
            "not traced, so their time counts for their callers",
        ),
        (
            "estimated_functions",
            &module.estimated,
            "counted exactly, but may seem to end late",
        ),
    ];
    let mut gaps = Vec::new();
    for (code, names_by_reason, effect) in kinds {
        for (reason, names) in names_by_reason {
            let functions = names.len() as u64;
            let examples = names[..names.len().min(EXAMPLES)].join(", ");
            let more = if names.len() > EXAMPLES { ", …" } else { "" };
            let text = format!(
                "{} function(s) of {} are {effect}: {reason} ({examples}{more})",
                count(functions),
                module.path
            );
            gaps.push(Gap::counted(code, functions, text));
        }
    }
    gaps
}

fn unpatched(run: &Run) -> Option<Gap> {
    let names: BTreeSet<_> = run
        .unpatched
        .iter()
        .map(|function| run.text(function.name))
        .collect();
    if names.is_empty() {
        return None;
    }
    let functions = names.len() as u64;
    let text = format!(
        "{} function(s) and loop(s) were unpatched to keep within --budget. Their counts are partial, \
         and their later time counts for their callers. Raise it, or select fewer",
        count(functions)
    );
    Some(Gap::counted("unpatched_functions", functions, text))
}

fn truncated_samples(summary: &Summary) -> Option<Gap> {
    let truncated = summary.profile.truncated;
    let samples = summary.profile.on_cpu.root().calls;
    if truncated < MIN_TRUNCATED.max(samples / TRUNCATED_ONE_IN) {
        return None;
    }
    let text = format!(
        "{} samples lack their outer frames, and stand under [truncated]: their stacks are deep \
         and change quickly, or their code has no unwind tables. Try --stack-copy 63K",
        count(truncated)
    );
    Some(Gap::counted("truncated_samples", truncated, text))
}

fn folded_paths(summary: &Summary) -> Option<Gap> {
    let trees = [
        &summary.calls.tree,
        &summary.profile.on_cpu,
        &summary.profile.off_cpu,
        &summary.launches.by_range,
        &summary.launches.by_stack,
    ];
    if !trees.iter().any(|tree| tree.is_folded()) {
        return None;
    }
    let text = format!(
        "Call paths after the first {} are folded into [other]; regions' totals and functions' own samples are whole. \
         Narrow the time with --from and --to",
        count(MAX_PATHS as u64)
    );
    Some(Gap::new("folded_paths", text))
}
