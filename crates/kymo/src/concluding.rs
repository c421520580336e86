//! What follows a recording: the exports, and the summary on stderr.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::Path;

use clap::ValueEnum;
use kymo_export::Format;
use kymo_record::{Job, Options, Outcome};
use kymo_report::text;
use kymo_report::units;
use kymo_store::{Finish, Purpose, Run, Window};

use crate::output::{say, shell_word};
use crate::{exporting, reading};

/// A larger part is not read back for the summary, so that the job is not kept waiting.
const QUICK_BYTES: u64 = 64 << 20;

pub fn conclude(outcome: &Outcome, options: &Options, formats: &[Format]) {
    outcome
        .warnings
        .iter()
        .for_each(|warning| say(format_args!("warning: {warning}")));
    let warn = |error| say(format_args!("warning: {error}"));
    if let Some(job) = options.job {
        // Ranks do this side by side, so that no report has to do it for all of them.
        kymo_analysis::store_digest(outcome.destination.part())
            .map_err(Into::into)
            .unwrap_or_else(warn);
        let (is_speaker, is_own) = (
            speaks_for_all(job, outcome, options, formats),
            options.output.is_per_rank(),
        );
        if is_own && !is_speaker {
            say_if_renamed(outcome);
            let path = outcome.destination.run();
            let outline = Run::open_for(&[path], Purpose::Outline).map_err(Into::into);
            return outline
                .and_then(|run| export(path, &with_own_formats(&run, formats)))
                .unwrap_or_else(warn);
        } else if !is_speaker {
            return;
        }
        let has_waited = is_own || job.size.is_some() && options.output.is_shared();
        if !has_waited && !formats.is_empty() {
            say(
                "warning: --format exports only this run, and cannot wait for its other ranks. Use `kymo export` after the job",
            );
        }
    }
    say_if_renamed(outcome);
    summarise(outcome.destination.run(), formats).unwrap_or_else(warn);
}

fn say_if_renamed(Outcome { destination, .. }: &Outcome) {
    if let Some(taken) = &destination.taken_name {
        let (taken, run) = (shell_word(taken), shell_word(destination.run()));
        say(format_args!("{taken} is taken, so this run is {run}"));
    }
}

/// The last rank to end does, unless ranks have runs of their own. If the last may never come, an
/// earlier one speaks too, or says what is left undone.
fn speaks_for_all(job: Job, outcome: &Outcome, options: &Options, formats: &[Format]) -> bool {
    let is_chosen = |rank: &u32| {
        options
            .ranks
            .as_ref()
            .is_none_or(|ranks| ranks.contains(*rank))
    };
    let Some(size) = job.size.filter(|_| options.output.is_shared()) else {
        return !job.is_launched || !(0..job.rank).any(|rank| is_chosen(&rank));
    };
    let (destination, expected) = (&outcome.destination, (0..size).filter(is_chosen).count());
    let is_done = |rank: u32| destination.has_finished(job.id, rank);
    let finish = destination.finish((job.id, job.rank), size, options.ranks.as_ref());
    let is_last_present = || !job.is_launched && destination.ranks_present(job.id).all(is_done);
    let is_last_present = match finish {
        Finish::Last => return true,
        Finish::First => is_last_present(),
        Finish::Between if is_last_present() => true,
        Finish::Between => return false,
    };
    let present = BTreeSet::from_iter(destination.ranks_present(job.id)).len();
    let (is_short, count) = (present < expected, format!("{present} of {expected} ranks"));
    if is_last_present && is_short {
        say(format_args!(
            "the run has {count}, going by RANK and WORLD_SIZE"
        ));
        return true;
    }
    if is_short || !formats.is_empty() {
        let run = shell_word(destination.run());
        let (work, commands) = match formats {
            [] => ("summary", format!("`kymo report {run}`")),
            _ => (
                "summary and --format",
                format!("`kymo report {run}` and `kymo export {run}`"),
            ),
        };
        say(format_args!(
            "{count} have started. The last to end does the {work}; if it does not, use {commands}"
        ));
    }
    false
}

fn summarise(path: &Path, formats: &[Format]) -> anyhow::Result<()> {
    let run = Run::open_for(&[path], Purpose::Outline)?;
    let (size, formats) = (
        units::size(run.event_bytes()),
        with_own_formats(&run, formats),
    );
    let brief = if run.is_outline || run.event_bytes() <= QUICK_BYTES {
        let (run, summary) = reading::summarise(run, Window::ALL, || Ok(Run::open(&[path])?))?;
        text::brief(&run, Some(&summary))
    } else {
        say(format_args!(
            "the summary has no tables, as {size} of events would keep the job waiting"
        ));
        text::brief(&run, None)
    };
    let _ = std::io::stderr().write_all(brief.as_bytes());
    export(path, &formats)?;
    let path = shell_word(path);
    say(format_args!(
        "wrote {path} ({size}). Next: kymo report {path}"
    ));
    Ok(())
}

/// Coverage and experiments are always exported.
fn with_own_formats(run: &Run, formats: &[Format]) -> Vec<Format> {
    let coverage = Format::COVERAGE
        .into_iter()
        .filter(|_| !run.points.is_empty());
    let causal = Format::CAUSAL
        .into_iter()
        .filter(|_| Format::Causal.lack(run).is_none());
    formats
        .iter()
        .copied()
        .chain(coverage)
        .chain(causal)
        .collect()
}

/// Into the run's own folder.
fn export(path: &Path, formats: &[Format]) -> anyhow::Result<()> {
    let open = || Run::open_for(&[path], Purpose::Timeline);
    let whole = (!formats.is_empty()).then(open).transpose()?;
    for format in Format::value_variants() {
        // What is there is an export of the run that this one has replaced.
        let file = path.join(format.file_name());
        let _ = if format.is_folder() {
            exporting::remove_tables(&file)
        } else {
            std::fs::remove_file(&file)
        };
        if let Some(Err(error)) = whole
            .as_ref()
            .filter(|_| formats.contains(format))
            .map(|run| exporting::export(run, Window::ALL, *format, &file, true))
        {
            say(format_args!("warning: {error}"));
        }
    }
    Ok(())
}
