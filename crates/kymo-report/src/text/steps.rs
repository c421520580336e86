//! The lines of the text report about a program's steps, and about where their time goes.

use kymo_analysis::{Diagnosis, Efficiency, StepSource, Summary};
use kymo_store::Run;

use crate::json::steps::Steps;
use crate::table::shortened;
use crate::units::{count, duration};

/// How many parts of a step are named, if each has at least [`MIN_PERCENT`].
const MAX_PARTS: usize = 5;
const MIN_PERCENT: f64 = 2.0;

/// What the steps were told by.
fn source(source: StepSource, run: &Run) -> String {
    match source {
        StepSource::Range(name) => format!("the range {}", shortened(run.text(name))),
        StepSource::Optimizer => "the optimizer's kernels".into(),
        StepSource::Graphs => "launches of graphs".into(),
        StepSource::Kernels => "the pattern of kernels".into(),
        StepSource::Communication => "the pattern of communication".into(),
        StepSource::Samples => "sampled stacks".into(),
    }
}

/// The steps, where the time of one goes, and how well the ranks work together.
pub fn steps(run: &Run, summary: &Summary, diagnosis: &Diagnosis) -> String {
    let mut lines = Vec::new();
    if let (Some(steps), Some(json)) = (&diagnosis.steps, Steps::of(run, diagnosis)) {
        let about = if json.estimated { "about " } else { "" };
        let warm_up = match steps.warm_up() {
            0 => String::new(),
            slow => format!(" and {} slow step(s)", count(slow)),
        };
        let start_up = steps.time().from.saturating_sub(summary.extent(run).from);
        lines.push(format!(
            "steps: {about}{} of {} (p99 {}), told by {}, after {} of start-up{warm_up}",
            count(steps.count),
            duration(steps.median.0),
            duration(steps.p99.0),
            source(steps.source, run),
            duration(start_up.0),
        ));
        let notable = json.parts.iter().filter(|part| part.share >= MIN_PERCENT);
        let parts = notable.map(|part| format!("{:.0}% {}", part.share, part.name));
        let parts = Vec::from_iter(parts.take(MAX_PARTS));
        lines.extend((!parts.is_empty()).then(|| format!("a step: {}", parts.join(", "))));
    }
    lines.extend(
        diagnosis
            .ranks
            .as_ref()
            .map(|ranks| efficiency(&ranks.efficiency)),
    );
    String::from_iter(lines.iter().map(|line| format!("  {line}\n")))
}

fn efficiency(own: &Efficiency) -> String {
    let percent = |share: f64| format!("{:.0}%", 100.0 * share);
    format!(
        "parallel efficiency: {} (load balance {}, serialisation {}, transfer {})",
        percent(own.parallel),
        percent(own.load_balance),
        percent(own.serialisation),
        percent(own.transfer)
    )
}
