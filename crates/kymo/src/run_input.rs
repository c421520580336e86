//! The arguments that all commands which read runs share: the runs, and the filters on them.
//!
//! A run is the folder that a recording has written. Other tools' files may stand in its place, and
//! are then imported into a temporary run first. The comments on the fields are the help text.

use std::cell::OnceCell;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use kymo_analysis::Summary;
use kymo_config::values::parse_seconds;
use kymo_export::{RemoveOnSignal, TemporaryFolder};
use kymo_import::{Import, ImportOptions};
use kymo_report::terminal::{Usage, say, warn};
use kymo_report::{reading, within};
use kymo_store::{Destination, Nanos, Purpose, RankSet, Run, TimeRange};

/// The runs that a command is to read as one.
#[derive(clap::Args)]
pub struct RunInput {
    /// The directories that `kymo run` wrote, or files that `kymo import` takes
    #[arg(value_name = "RUN", required = true)]
    runs: Vec<PathBuf>,
    #[command(flatten)]
    filters: Filters,
    /// The run that other tools' files have become, for as long as the command lasts.
    #[arg(skip)]
    imported: OnceCell<TemporaryFolder>,
}

/// The flags that leave some of a run's time or ranks out.
#[derive(clap::Args, Clone)]
pub struct Filters {
    /// Leave out what happened before this many seconds into the run
    #[arg(long, value_name = "S", value_parser = parse_seconds)]
    from: Option<u64>,
    /// Leave out what happened from this many seconds on
    #[arg(long, value_name = "S", value_parser = parse_seconds)]
    to: Option<u64>,
    /// Read only these ranks, such as 0,4-7
    #[arg(long, value_name = "RANKS")]
    ranks: Option<RankSet>,
    /// Read only the time inside this region, or inside its instances N to M, which count from 1
    #[arg(long, value_name = "REGION[:N-M]")]
    within: Option<String>,
    /// Read only the time of these steps, which count from 1
    #[arg(long, value_name = "N-M", value_parser = reading::parse_steps)]
    #[arg(conflicts_with_all = ["from", "to", "within"])]
    steps: Option<RangeInclusive<u64>>,
}

impl Filters {
    fn keeps_all_time(&self) -> bool {
        self.from.is_none() && self.to.is_none() && self.within.is_none() && self.steps.is_none()
    }
}

impl RunInput {
    pub fn new(run: PathBuf, filters: Filters) -> Self {
        Self {
            runs: vec![run],
            filters,
            imported: OnceCell::new(),
        }
    }

    /// Takes the last of several paths away, for a command that has another argument after its runs.
    /// If that were declared as one, clap would allow no flag before it.
    pub fn take_last_word(&mut self) -> Option<String> {
        if self.runs.len() < 2 {
            return None;
        }
        Some(self.runs.pop()?.to_string_lossy().into())
    }

    /// The one path that was named, if all of it is to be read.
    pub fn unfiltered(&self) -> Option<&Path> {
        match &self.runs[..] {
            [only] if self.filters.keeps_all_time() && self.filters.ranks.is_none() => Some(only),
            _ => None,
        }
    }

    /// Opens the runs and summarises them, from their cached summaries if no time is left out.
    pub fn summarise(&self) -> Result<(Run, Summary)> {
        let purpose = if self.filters.keeps_all_time() {
            Purpose::Outline
        } else {
            Purpose::Events
        };
        let (run, range) = self.open(purpose)?;
        reading::summarise(run, range, || self.open_ranks(Purpose::Events))
    }

    /// Opens the runs with all filters applied, and returns the time range to read.
    pub fn open(&self, purpose: Purpose) -> Result<(Run, TimeRange)> {
        let Filters { from, to, .. } = self.filters;
        if to.is_some_and(|to| to <= from.unwrap_or(0)) {
            let advice = "the window is empty. Give a --to that is later than --from";
            return Err(Usage(advice.into()).into());
        }
        let mut run = self.open_ranks(purpose)?;
        if let Some(region) = &self.filters.within {
            run.within = Some(within::find(region, &run)?);
        }
        if !run.is_complete() {
            warn("the run is cut, and is read as far as it goes");
        }
        let range = match &self.filters.steps {
            Some(numbers) => reading::time_of_steps(&run, numbers.clone())?,
            None => reading::time_range(&run, from.map(Nanos), to.map(Nanos)),
        };
        Ok((run, range))
    }

    /// Opens the runs with only the filter on ranks applied.
    fn open_ranks(&self, purpose: Purpose) -> Result<Run> {
        let folders = self.folders()?;
        let mut run = Run::open_for(&folders, purpose)?;
        if !run.is_complete() {
            // The job may have just been aborted, and its recorders may still be storing its end.
            kymo_record::await_recorders(run.parts.iter().map(|part| &*part.folder));
            run = Run::open_for(&folders, purpose)?;
        }
        if let Some(chosen) = &self.filters.ranks {
            reading::keep_ranks(&mut run, chosen)?;
        }
        Ok(run)
    }

    /// The runs that were named, and a temporary one for all other files.
    fn folders(&self) -> Result<Vec<&Path>> {
        let paths = self.runs.iter().map(PathBuf::as_path);
        let (files, mut runs): (Vec<_>, Vec<_>) =
            paths.partition(|path| path.exists() && !kymo_store::is_run(path));
        if !files.is_empty() && self.imported.get().is_none() {
            let found = Import::of(&files)?;
            let folder = TemporaryFolder::new("kymo-import-").map_err(|error| {
                anyhow!("cannot make a temporary run: {error}. Set TMPDIR, or use `kymo import`")
            })?;
            let destination = Destination::at(folder.path(), false)?;
            import_into(destination, &found, ImportOptions::default())?;
            self.imported.get_or_init(|| folder);
        }
        runs.extend(self.imported.get().map(TemporaryFolder::path));
        Ok(runs)
    }
}

/// Imports `files`, and returns the number of their records. A failure leaves things as they were.
pub fn import_into(
    destination: Destination,
    files: &Import,
    options: ImportOptions,
) -> Result<u64> {
    for (path, reason) in files.skipped() {
        say(format_args!("skipped {path:?}: {reason}"));
    }
    let _on_signal = RemoveOnSignal::new(destination.part());
    match files.write(&destination, options) {
        Ok(records) => {
            destination.commit()?;
            Ok(records)
        }
        Err(error) => {
            destination.abandon();
            Err(error.into())
        }
    }
}
