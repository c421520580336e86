//! What every command that reads runs has in common.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use kymo_analysis::Summary;
use kymo_store::{Run, Window};

use crate::output::{Usage, say};
use crate::units::parse_seconds;

/// Work that ends sooner than this shows no bar.
const BAR_DELAY: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Source {
    /// The directories that `kymo run` wrote
    #[arg(value_name = "RUN", required = true)]
    runs: Vec<PathBuf>,
    /// Leave out what happened before this many seconds into the run
    #[arg(long, value_name = "S", value_parser = parse_seconds)]
    from: Option<u64>,
    /// Leave out what happened from this many seconds on
    #[arg(long, value_name = "S", value_parser = parse_seconds)]
    to: Option<u64>,
}

impl Source {
    pub fn open(&self) -> anyhow::Result<(Run, Window)> {
        if self.to.is_some_and(|to| to <= self.from.unwrap_or(0)) {
            return Err(
                Usage("the window is empty. Give a --to that is later than --from".into()).into()
            );
        }
        let run = Run::open(&self.runs)?;
        if !run.is_complete() {
            say("warning: the run is cut, and is read as far as it goes");
        }
        let at = |offset: u64| run.start.time.saturating_add(offset);
        let window = Window { from: self.from.map_or(0, at), to: self.to.map_or(u64::MAX, at) };
        if let Some(end) = run.processes.iter().try_fold(0, |end, it| Some(it.end?.max(end)))
            && end < window.from
        {
            let seconds = end.saturating_sub(run.start.time) as f64 / 1e9;
            say(format_args!("warning: --from is after the end of the run, at {seconds:.3} s"));
        }
        Ok((run, window))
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

pub fn summarise(run: &Run, window: Window) -> kymo_store::Result<Summary> {
    Summary::of(run, window, &mut progress(run, "Reading"))
}
