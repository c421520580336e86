//! The steps of reading a run that the user gets to see: choosing its ranks and its time, the
//! progress bar, and the warnings about damage.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use kymo_analysis::{Steps, Summary};
use kymo_store::range_list::RangeSyntax;
use kymo_store::{Error, Nanos, RankSet, Run, TimeRange};

use crate::terminal::{Usage, warn};

/// Work that ends sooner than this shows no bar, which would only flicker.
const BAR_DELAY: Duration = Duration::from_millis(100);

/// Narrows `run` to the `chosen` ranks of `--ranks`. It must have at least one of them.
pub fn keep_ranks(run: &mut Run, chosen: &RankSet) -> Result<(), Usage> {
    let known = BTreeSet::from_iter(run.processes.iter().filter_map(|process| process.rank));
    if !known.iter().any(|rank| chosen.contains(*rank)) {
        let known = if known.is_empty() {
            "none".into()
        } else {
            kymo_store::rank_list(known)
        };
        return Err(Usage(format!(
            "--ranks matches no rank of the run, which has {known}"
        )));
    }
    run.keep(|_, process| process.rank.is_some_and(|rank| chosen.contains(rank)));
    Ok(())
}

/// The time range between `--from` and `--to`, which count from the start of `run`.
/// Warns if the run ends before that.
pub fn time_range(run: &Run, from: Option<Nanos>, to: Option<Nanos>) -> TimeRange {
    let start = run.start.time;
    let range = TimeRange {
        from: from.map_or(Nanos::ZERO, |offset| start.saturating_add(offset)),
        to: to.map_or(Nanos::MAX, |offset| start.saturating_add(offset)),
    };
    if let Some(end) = end_of(run)
        && end < range.from
    {
        let seconds = end.saturating_sub(start).as_secs_f64();
        warn(format_args!(
            "--from is after the end of the run, at {seconds:.3} s"
        ));
    }
    range
}

/// Reads the value of `--steps`.
pub fn parse_steps(text: &str) -> Result<RangeInclusive<u64>, &'static str> {
    let syntax = RangeSyntax::between(1, u64::MAX)
        .with_open_start()
        .with_open_end();
    let advice = "steps count from 1, and the first comes first. Write, for example, 7, 2-10 or 2-";
    syntax.parse_range(text).map_err(|_| advice)
}

/// The time of the steps of `run` that have these `numbers`. The run must have its events.
pub fn time_of_steps(run: &Run, numbers: RangeInclusive<u64>) -> anyhow::Result<TimeRange> {
    let summary = Summary::of(run, TimeRange::ALL, &mut progress(run, "Searching"))?;
    let refuse = |cause: String| Usage(format!("--steps: {cause}"));
    let steps = Steps::of(run, &summary).ok_or_else(|| {
        refuse("no steps were found. Mark them with a named range, or use --from and --to".into())
    })?;
    let beyond = || {
        refuse(format!(
            "the run has {} steps. Choose lower numbers",
            steps.count
        ))
    };
    Ok(steps.time_of(numbers).ok_or_else(beyond)?)
}

/// When the last process of `run` ended. `None` if the end of any is unknown.
fn end_of(run: &Run) -> Option<Nanos> {
    let mut last = Nanos::ZERO;
    for process in &run.processes {
        last = last.max(process.end?);
    }
    Some(last)
}

/// Makes the callback for a pass through the events of `run`. It takes the size of each chunk that
/// has been read, and draws a bar if stderr is a terminal.
pub fn progress(run: &Run, action: &'static str) -> impl FnMut(u64) + use<> {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {percent:>3}% {eta:>4}");
    let bar = ProgressBar::new(run.event_bytes())
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        .with_message(action)
        .with_finish(ProgressFinish::AndClear);
    let began = Instant::now();
    let mut bytes_read = 0;
    move |bytes| {
        bytes_read += bytes;
        if began.elapsed() >= BAR_DELAY {
            bar.set_position(bytes_read);
        }
    }
}

/// Summarises the time `range` of `run`, and returns the run that the summary's ids belong to.
///
/// A run that was opened as an outline, without its events, is added up from the summaries that its
/// parts have cached. If those do not serve, `open_whole` is called to open it with its events.
pub fn summarise(
    mut run: Run,
    range: TimeRange,
    open_whole: impl FnOnce() -> anyhow::Result<Run>,
) -> anyhow::Result<(Run, Summary)> {
    if run.is_outline {
        // A cached summary covers all of its part.
        if !run.parts.iter().any(|part| part.is_narrowed()) {
            let mut progress = progress(&run, "Reading");
            match Summary::of_parts(&mut run, &mut progress) {
                Err(Error::Changed(_)) => {}
                summary => return Ok((run, summary?)),
            }
        }
        run = open_whole()?;
    }
    let summary = Summary::of(&run, range, &mut progress(&run, "Reading"))?;
    warn_of_damage(&run);
    Ok((run, summary))
}

/// Warns of the damaged pieces of `run`. Call it after reading the events, as damage is found only then.
pub fn warn_of_damage(run: &Run) {
    for gap in run.damage_gaps() {
        warn(gap);
    }
}
