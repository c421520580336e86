//! What follows a recording: the exports into the run's folder, and the summary on stderr.
//!
//! In a parallel job each rank has a recorder, and all of them usually store their parts in one run.
//! Only one is to summarise and export that, and they must agree on which without waiting for each other.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::Path;

use anyhow::Result;
use kymo_config::{Job, Options};
use kymo_export::Format;
use kymo_export::files::export_into_run;
use kymo_report::terminal::{say, shell_word, warn};
use kymo_report::{reading, text, units};
use kymo_store::{Destination, FinishOrder, Purpose, Run, TimeRange};

use super::start::Outcome;

/// A run with more events than this is not read back for the summary, so that the job is not kept waiting.
const MAX_SUMMARISED_BYTES: u64 = 64 << 20;

/// Prints the summary of a recording that has ended, and exports it to `formats`.
/// Failures are only warnings, as the run itself is safe by now.
pub fn post_run(outcome: &Outcome, options: &Options, formats: &[Format]) {
    for warning in &outcome.warnings {
        warn(warning);
    }
    let finished = FinishedRecording {
        destination: &outcome.destination,
        options,
        formats,
    };
    let result = match options.job {
        Some(job) => finished.as_rank(job),
        None => finished.summarise_and_export(),
    };
    result.unwrap_or_else(warn);
}

/// A recording that has been stored, and what was asked of it.
struct FinishedRecording<'a> {
    destination: &'a Destination,
    options: &'a Options,
    formats: &'a [Format],
}

impl FinishedRecording<'_> {
    /// Does the share of one rank of `job`, which for most ranks is only to cache their part's summary.
    fn as_rank(&self, job: Job) -> Result<()> {
        // Ranks do this side by side, so that no report has to do it for all of them.
        kymo_analysis::cache_summary(self.destination.part()).unwrap_or_else(warn);

        let output = &self.options.output;
        let size_of_shared_run = job.size.filter(|_| output.is_shared());
        let speaks_for_all = match size_of_shared_run {
            Some(size) => self.is_last_to_end(job, size),
            None => !job.is_launched || !(0..job.rank).any(|rank| self.records(rank)),
        };
        tracing::debug!(job.rank, speaks_for_all, "the rank has finished");
        if speaks_for_all {
            let has_whole_run = output.is_per_rank() || size_of_shared_run.is_some();
            if !has_whole_run && !self.formats.is_empty() {
                warn(
                    "--format exports only this run, and cannot wait for its other ranks. Use \
                     `kymo export` after the job",
                );
            }
            self.summarise_and_export()
        } else if output.is_per_rank() {
            self.say_if_renamed();
            let folder = self.destination.run();
            let outline = Run::open_for(&[folder], Purpose::Outline)?;
            export_into_run(folder, &self.formats_for(&outline))
        } else {
            Ok(())
        }
    }

    /// Whether `--ranks` includes `rank`.
    fn records(&self, rank: u32) -> bool {
        let chosen = self.options.ranks.as_ref();
        chosen.is_none_or(|ranks| ranks.contains(rank))
    }

    /// Marks this rank as finished, and returns whether it is the last of the `size` ranks to be.
    ///
    /// Without a launcher the other ranks may never come, so the last of those present counts too.
    /// The first to end says what is left undone, in case the last is killed.
    fn is_last_to_end(&self, job: Job, size: u32) -> bool {
        let destination = self.destination;
        let finish = destination.finish(job.launch_rank(), size, self.options.ranks.as_ref());
        if matches!(finish, FinishOrder::Last) {
            return true;
        }
        let has_finished = |rank| destination.has_finished(job.id, rank);
        let is_last_present =
            !job.is_launched && destination.ranks_present(job.id).all(has_finished);
        if matches!(finish, FinishOrder::Between) && !is_last_present {
            return false;
        }

        let present = BTreeSet::from_iter(destination.ranks_present(job.id)).len();
        let expected = (0..size).filter(|rank| self.records(*rank)).count();
        let count = format!("{present} of {expected} ranks");
        if is_last_present && present < expected {
            say(format_args!(
                "the run has {count}, going by RANK and WORLD_SIZE"
            ));
            return true;
        }
        if present < expected || !self.formats.is_empty() {
            self.say_what_is_left(&count);
        }
        false
    }

    fn say_what_is_left(&self, started_ranks: &str) {
        let run = shell_word(self.destination.run());
        let mut work = String::from("summary");
        let mut commands = format!("`kymo report {run}`");
        if !self.formats.is_empty() {
            work += " and --format";
            commands += &format!(" and `kymo export {run}`");
        }
        say(format_args!(
            "{started_ranks} have started. The last to end does the {work}; if it does not, use {commands}"
        ));
    }

    fn say_if_renamed(&self) {
        if let Some(taken) = &self.destination.taken_name {
            let run = shell_word(self.destination.run());
            say(format_args!(
                "{} is taken, so this run is {run}",
                shell_word(taken)
            ));
        }
    }

    fn summarise_and_export(&self) -> Result<()> {
        self.say_if_renamed();
        let folder = self.destination.run();
        let run = Run::open_for(&[folder], Purpose::Outline)?;
        let size = units::size(run.event_bytes());
        let formats = self.formats_for(&run);
        let summary = brief_summary(run, folder)?;
        let _ = std::io::stderr().write_all(summary.as_bytes());
        export_into_run(folder, &formats)?;
        let path = shell_word(folder);
        say(format_args!(
            "wrote {path} ({size}). Next: kymo report {path}"
        ));
        Ok(())
    }

    /// The formats that were asked for, and those of coverage and of experiments if `run` has any.
    fn formats_for(&self, run: &Run) -> Vec<Format> {
        let mut formats = self.formats.to_vec();
        if !run.points.is_empty() {
            formats.extend(Format::COVERAGE);
        }
        if Format::Causal.missing_data(run).is_none() {
            formats.extend(Format::CAUSAL);
        }
        formats
    }
}

/// The text of the summary of `run`, which was opened from `folder`. Only a run that is small, or
/// whose parts have cached their summaries, gets tables.
fn brief_summary(run: Run, folder: &Path) -> Result<String> {
    if !run.is_outline && run.event_bytes() > MAX_SUMMARISED_BYTES {
        let size = units::size(run.event_bytes());
        say(format_args!(
            "the summary has no tables, as {size} of events would keep the job waiting"
        ));
        return Ok(text::brief(&run, None));
    }
    let (run, summary) = reading::summarise(run, TimeRange::ALL, || Ok(Run::open(&[folder])?))?;
    Ok(text::brief(&run, Some(&summary)))
}
