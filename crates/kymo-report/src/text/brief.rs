//! The summary with which a recording ends. It fits on one screen: the steps, the findings and the
//! gaps come first, and tables fill the room that is left.

use kymo_analysis::{Diagnosis, Lack, Summary};
use kymo_store::Run;

use super::{causal, findings, gpu, overview, parallel, profile, regions, steps};

/// The most lines of a summary. An empty line and one that names the run follow, which makes 30.
const MAX_LINES: usize = 28;
const MAX_FINDINGS: usize = 3;
const MAX_GAPS: usize = 3;
/// The rows of a table, if all tables fit so, and if they do not.
const ROWS: [usize; 2] = [5, 3];
/// The predictions are the whole answer of `kymo causal`, so they may overflow the screen.
const CAUSAL_ROWS: usize = 15;

/// The tables that a summary may have, the most wanted first.
fn tables(run: &Run, summary: &Summary, diagnosis: &Diagnosis, rows: usize) -> Vec<String> {
    // These are there only if the user has asked for them, or if the job has hung.
    let mut tables = vec![
        parallel::open_calls(run, summary),
        regions::coverage(run, rows),
    ];
    tables.extend(gpu::measured(run, summary, rows));
    tables.extend(gpu::lists(run, summary, rows));
    // The line about a step says what matters, where the whole run's functions are mostly start-up.
    let steady_ns = diagnosis
        .steps
        .as_ref()
        .map(|steps| steps.steady_time().length().0);
    if steady_ns.is_none_or(|steady_ns| 2 * steady_ns > summary.elapsed_ns(run)) {
        tables.push(profile::functions(run, &summary.profile, rows));
    }
    tables.extend([
        parallel::ranks(run, summary, rows),
        regions::top(run, summary, rows),
        profile::waits(run, diagnosis, rows),
    ]);
    tables
}

/// The text with which a recording ends. Without a `summary` it has no findings and no tables.
pub fn brief(run: &Run, summary: Option<&Summary>) -> String {
    let mut text = format!("\n{}", overview::overview(run, summary));
    let gaps = overview::gap_list(run, summary, MAX_GAPS);
    if let Some(summary) = summary {
        let mut diagnosis = Diagnosis::of(run, summary);
        // Most programs have no steps, and a run has no samples only if the user has said so.
        diagnosis
            .lacks
            .retain(|lack| matches!(lack, Lack::Ranks | Lack::Clocks));
        text += &steps::steps(run, summary, &diagnosis);
        let rest = findings::unchecked(&diagnosis.lacks);
        let lines = |text: &str| text.lines().count();
        let mut room = MAX_LINES.saturating_sub(lines(&text) + lines(&gaps) + lines(&rest));
        let mut lists = (1..=MAX_FINDINGS)
            .rev()
            .map(|count| findings::findings(run, &diagnosis, count));
        let list = lists.find(|list| lines(list) <= room).unwrap_or_default();
        room -= lines(&list);
        text += &(list + &rest + &causal::predictions(run, CAUSAL_ROWS));

        let [long, short] = ROWS.map(|rows| tables(run, summary, &diagnosis, rows));
        for table in if lines(&long.concat()) <= room {
            long
        } else {
            short
        } {
            if lines(&table) <= room {
                room -= lines(&table);
                text += &table;
            }
        }
    }
    text + &gaps + "\n"
}
