//! The order of the sections in the two reports for a terminal: the full one of `kymo report`, and the brief
//! one with which a recording ends.

use kymo_analysis::{CriticalPath, Summary};
use kymo_store::Run;

use super::{causal, findings, gpu, overview, parallel, profile, regions};

/// How many rows a long and a short table have.
const LONG: usize = 15;
const SHORT: usize = 5;
const ALL_ROWS: usize = usize::MAX;

/// The text of `kymo report`.
pub fn full(run: &Run, summary: &Summary) -> String {
    let path = CriticalPath::of(run, summary);
    [
        overview::overview(run, Some(summary)),
        findings::findings(run, summary, &path),
        findings::critical_path(run, summary, &path, SHORT),
        regions::repeated(run, summary, SHORT),
        causal::predictions(run, ALL_ROWS),
        parallel::ranks(run, summary, LONG),
        overview::processes(run, LONG),
        profile::threads(run, summary, LONG),
        profile::functions(run, &summary.profile, LONG),
        profile::trees(run, &summary.profile),
        profile::lines(run, &summary.profile, LONG),
        profile::waits(run, &summary.profile, SHORT),
        profile::wait_tree(run, &summary.profile),
        regions::call_tree(run, summary),
        regions::top(run, summary, LONG),
        gpu::lists(run, summary, LONG),
        parallel::moved_data(run, summary, LONG),
        parallel::messages(run, summary, LONG),
        parallel::locks(run, summary, LONG),
        gpu::details(run, summary),
        regions::unpatched(run),
        regions::coverage(run, LONG),
        profile::counters(run, summary, LONG),
        overview::gap_list(run, Some(summary), ALL_ROWS),
    ]
    .concat()
}

/// The text with which a recording ends. Without a `summary` it has no tables.
pub fn brief(run: &Run, summary: Option<&Summary>) -> String {
    let mut text = format!("\n{}", overview::overview(run, summary));
    if let Some(summary) = summary {
        text.extend([
            findings::findings(run, summary, &CriticalPath::of(run, summary)),
            causal::predictions(run, LONG),
            parallel::ranks(run, summary, SHORT),
            profile::functions(run, &summary.profile, SHORT),
            profile::waits(run, &summary.profile, SHORT),
            regions::top(run, summary, SHORT),
            gpu::lists(run, summary, SHORT),
            regions::coverage(run, SHORT),
        ]);
    }
    text + &overview::gap_list(run, summary, SHORT) + "\n"
}
