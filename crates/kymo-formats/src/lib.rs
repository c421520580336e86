//! Writes runs in other tools' formats. The writers stream, so that their memory stays flat.

mod chrome;
mod firefox;
mod folded;
mod perfetto;
mod pprof;
mod protobuf;
mod rocpd;
mod timeline;

use std::fs::File;
use std::io;
use std::path::Path;

use kymo_store::{Error, Observer, Run, Visitor, Window};

/// Where a format lists call paths, those beyond this many fold into `[other]`.
const MAX_PATHS: usize = 1_000_000;

/// A format that runs can be exported to.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    /// A timeline for ui.perfetto.dev
    Perfetto,
    /// AMD's SQLite database
    Rocpd,
    /// Chrome's trace events, as JSON
    Chrome,
    /// Stacks with their on-CPU sample counts, for flame graphs
    Folded,
    /// Samples and waits for Google's pprof
    Pprof,
    /// Samples and waits for profiler.firefox.com
    Firefox,
}

impl Format {
    /// Whether it leaves out regions and GPU work.
    pub fn holds_only_samples(self) -> bool {
        matches!(self, Self::Folded | Self::Pprof | Self::Firefox)
    }
}

/// Writes `window` of `run` to the empty file at `path`. `progress` hears of each chunk's size.
pub fn export(
    run: &Run,
    window: Window,
    format: Format,
    path: &Path,
    progress: &mut dyn FnMut(u64),
) -> kymo_store::Result<()> {
    let (job, file) = (Job { run, window, progress }, || File::create(path).map_err(Error::Output));
    match format {
        Format::Perfetto => job.timeline(perfetto::Trace::new(run, file()?)),
        Format::Rocpd => job.timeline(rocpd::Database::create(run, path).map_err(Error::Output)?),
        Format::Chrome => job.timeline(chrome::Trace::new(run, file()?)),
        Format::Folded => job.profile(folded::Folded::new(run, file()?)),
        Format::Pprof => job.profile(pprof::Profile::new(run, file()?)),
        Format::Firefox => job.profile(firefox::Profile::new(run, file()?)),
    }
}

struct Job<'a> {
    run: &'a Run,
    window: Window,
    progress: &'a mut dyn FnMut(u64),
}

impl Job<'_> {
    fn timeline(self, mut writer: impl Writer + Visitor) -> kymo_store::Result<()> {
        self.run.replay(self.window, &mut writer, self.progress)?;
        writer.finish().map_err(Error::Output)
    }

    fn profile(self, mut writer: impl Writer) -> kymo_store::Result<()> {
        self.run.observe(self.window, &mut writer, self.progress)?;
        writer.finish().map_err(Error::Output)
    }
}

trait Writer: Observer {
    fn finish(self) -> io::Result<()>;
}
