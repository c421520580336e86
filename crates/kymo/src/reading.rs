//! What every command that reads runs has in common.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use kymo_analysis::Summary;
use kymo_config::values::parse_seconds;
use kymo_import::{Import, ImportOptions};
use kymo_store::{Destination, Nanos, Purpose, RankSet, Run, Window};

use crate::output::{Usage, say};
use crate::temporary;

/// Work that ends sooner than this shows no bar.
const BAR_DELAY: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Source {
    /// The directories that `kymo run` wrote, or files that `kymo import` takes
    #[arg(value_name = "RUN", required = true)]
    runs: Vec<PathBuf>,
    #[command(flatten)]
    filters: Filters,
    /// The run that other tools' files have become, for as long as the command lasts.
    #[arg(skip)]
    imported: OnceCell<temporary::Folder>,
}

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
}

impl Filters {
    fn keeps_all_time(&self) -> bool {
        self.from.is_none() && self.to.is_none() && self.within.is_none()
    }
}

impl Source {
    pub fn new(run: PathBuf, filters: Filters) -> Self {
        Self {
            runs: vec![run],
            filters,
            imported: OnceCell::new(),
        }
    }

    /// For a command that has an argument after its runs. clap would allow no flag before that.
    pub fn take_last_word(&mut self) -> Option<String> {
        (self.runs.len() > 1)
            .then(|| self.runs.pop())
            .flatten()
            .map(|it| it.to_string_lossy().into())
    }

    /// The one path that was named, if all of it is to be read.
    pub fn unfiltered(&self) -> Option<&Path> {
        (self.runs.len() == 1 && self.filters.keeps_all_time() && self.filters.ranks.is_none())
            .then(|| &*self.runs[0])
    }

    pub fn summarise(&self) -> anyhow::Result<(Run, Summary)> {
        let (run, window) = self.open(if self.filters.keeps_all_time() {
            Purpose::Outline
        } else {
            Purpose::Events
        })?;
        summarise(run, window, || self.open_quietly(Purpose::Events))
    }

    /// The runs that were named, and one for all the files.
    fn folders(&self) -> anyhow::Result<Vec<&Path>> {
        let (files, mut runs): (Vec<_>, Vec<_>) = self
            .runs
            .iter()
            .map(PathBuf::as_path)
            .partition(|it| it.exists() && !kymo_store::is_run(it));
        if !files.is_empty() && self.imported.get().is_none() {
            let found = Import::of(&files)?;
            let folder = temporary::folder("kymo-import-").map_err(|error| {
                anyhow::anyhow!(
                    "cannot make a temporary run: {error}. Set TMPDIR, or use `kymo import`"
                )
            })?;
            import(
                &found,
                Destination::at(folder.path(), false)?,
                ImportOptions::default(),
            )?;
            self.imported.get_or_init(|| folder);
        }
        runs.extend(self.imported.get().map(temporary::Folder::path));
        Ok(runs)
    }

    fn open_quietly(&self, purpose: Purpose) -> anyhow::Result<Run> {
        let mut run = Run::open_for(&self.folders()?, purpose)?;
        if !run.is_complete() {
            // The job may have just been aborted, and its recorders may still be storing its end.
            kymo_record::await_recorders(run.parts.iter().map(|part| &*part.folder));
            run = Run::open_for(&self.folders()?, purpose)?;
        }
        if let Some(chosen) = &self.filters.ranks {
            let known = BTreeSet::from_iter(run.processes.iter().filter_map(|it| it.rank));
            if !known.iter().any(|rank| chosen.contains(*rank)) {
                let known = if known.is_empty() {
                    "none".into()
                } else {
                    kymo_store::rank_list(known)
                };
                return Err(Usage(format!(
                    "--ranks matches no rank of the run, which has {known}"
                ))
                .into());
            }
            run.keep(|_, it| it.rank.is_some_and(|rank| chosen.contains(rank)));
        }
        Ok(run)
    }

    pub fn open(&self, purpose: Purpose) -> anyhow::Result<(Run, Window)> {
        let Filters {
            from, to, within, ..
        } = &self.filters;
        if to.is_some_and(|to| to <= from.unwrap_or(0)) {
            return Err(
                Usage("the window is empty. Give a --to that is later than --from".into()).into(),
            );
        }
        let mut run = self.open_quietly(purpose)?;
        run.within = within
            .as_ref()
            .map(|it| crate::within::find(it, &run))
            .transpose()?;
        if !run.is_complete() {
            say("warning: the run is cut, and is read as far as it goes");
        }
        let at = |offset: u64| run.start.time.0.saturating_add(offset);
        let window = Window {
            from: Nanos(from.map_or(0, at)),
            to: Nanos(to.map_or(u64::MAX, at)),
        };
        if let Some(end) = run
            .processes
            .iter()
            .try_fold(0, |end, it| Some(it.end.map(u64::from)?.max(end)))
            && end < window.from.0
        {
            let seconds = end.saturating_sub(run.start.time.0) as f64 / 1e9;
            say(format_args!(
                "warning: --from is after the end of the run, at {seconds:.3} s"
            ));
        }
        Ok((run, window))
    }
}

/// Returns the number of records. A failure leaves things as they were.
pub fn import(
    files: &Import,
    destination: Destination,
    options: ImportOptions,
) -> anyhow::Result<u64> {
    files
        .skipped()
        .iter()
        .for_each(|(path, reason)| say(format_args!("skipped {path:?}: {reason}")));
    let _on_signal = kymo_export::RemoveOnSignal::new(destination.part());
    match files.write(&destination, options) {
        Ok(records) => Ok(destination.commit().map(|()| records)?),
        Err(error) => {
            destination.abandon();
            Err(error.into())
        }
    }
}

/// Takes the sizes of chunks as they are read, and draws a bar if stderr is a terminal.
pub fn progress(run: &Run, action: &'static str) -> impl FnMut(u64) + use<> {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {percent:>3}% {eta:>4}");
    let bar = ProgressBar::new(run.event_bytes())
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        .with_message(action)
        .with_finish(ProgressFinish::AndClear);
    let (began, mut done) = (Instant::now(), 0);
    move |bytes| {
        done += bytes;
        if began.elapsed() >= BAR_DELAY {
            bar.set_position(done);
        }
    }
}

/// An outline is added up from its parts' own summaries if they serve. Otherwise it is opened again.
pub fn summarise(
    mut run: Run,
    window: Window,
    open_whole: impl FnOnce() -> anyhow::Result<Run>,
) -> anyhow::Result<(Run, Summary)> {
    if run.is_outline {
        let mut progress = progress(&run, "Reading");
        if !run.parts.iter().any(|it| it.is_narrowed()) {
            match Summary::of_parts(&mut run, &mut progress) {
                Err(kymo_store::Error::Changed(_)) => {}
                summary => return Ok((run, summary?)),
            }
        }
        run = open_whole()?;
    }
    let summary = Summary::of(&run, window, &mut progress(&run, "Reading"))?;
    warn_of_damage(&run);
    Ok((run, summary))
}

/// Call it after reading the events, as their damage is found only then.
pub fn warn_of_damage(run: &Run) {
    run.damage_gaps()
        .iter()
        .for_each(|gap| say(format_args!("warning: {gap}")));
}
