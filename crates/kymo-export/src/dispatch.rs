//! Passes a run's events through the writer of the chosen format.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use kymo_store::{Error, Run, Visitor, Window};

use crate::format::Format;
use crate::writer::Writer;
use crate::{
    ExportFilter, TimemoryOptions, TimemoryProfile, causal, chrome, coverage, firefox, folded,
    lcov, parquet, perfetto, pprof, rocpd, rocprofv3, timemory,
};

/// Writes `window` of `run` to the empty file or folder at `path`. `progress` hears of each chunk's size.
pub fn export(
    run: &Run,
    window: Window,
    format: Format,
    path: &Path,
    progress: &mut dyn FnMut(u64),
) -> kymo_store::Result<()> {
    let (job, file) = (
        Job {
            run,
            window,
            progress,
        },
        || File::create(path).map_err(Error::Output),
    );
    match format {
        Format::Perfetto => job.timeline(perfetto::Trace::new(run, file()?)),
        Format::Rocpd => job.timeline(rocpd::Database::create(run, path).map_err(Error::Output)?),
        Format::Chrome => job.timeline(chrome::Trace::new(run, file()?)),
        Format::Folded => job.profile(folded::Folded::new(run, file()?)),
        Format::FoldedGpu => job.timeline(folded::Folded::new(run, file()?).of_gpu_work()),
        Format::Csv => job.timeline(rocprofv3::Export::new(run, rocprofv3::Csv::new(path))),
        Format::Json => job.timeline(rocprofv3::Export::new(
            run,
            rocprofv3::Json::new(path).map_err(Error::Output)?,
        )),
        Format::Parquet => job.timeline(parquet::Tables::new(run, path)),
        Format::Pprof => job.profile(pprof::Profile::new(run, file()?)),
        Format::Firefox => job.profile(firefox::Profile::new(run, file()?)),
        Format::Timemory => job
            .paths()
            .and_then(|it| buffered(file()?, |out| it.write_json(None, out))),
        Format::TimemoryText => job
            .paths()
            .and_then(|it| buffered(file()?, |out| it.write_text(None, out))),
        Format::Coverage => buffered(file()?, |out| coverage::json(run, out)),
        Format::CoverageText => buffered(file()?, |out| coverage::text(run, out)),
        Format::Causal => buffered(file()?, |out| causal::json(run, out)),
        Format::Coz => buffered(file()?, |out| causal::coz(run, out)),
        Format::Lcov => buffered(file()?, |out| lcov::write(run, out)),
    }
}

fn buffered(
    file: File,
    write: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
) -> kymo_store::Result<()> {
    let mut out = BufWriter::new(file);
    write(&mut out)
        .and_then(|()| out.flush())
        .map_err(Error::Output)
}

pub struct Job<'a> {
    pub(crate) run: &'a Run,
    pub(crate) window: Window,
    pub(crate) progress: &'a mut dyn FnMut(u64),
}

impl<'a> Job<'a> {
    pub(crate) fn paths(self) -> kymo_store::Result<TimemoryProfile<'a>> {
        let paths = kymo_analysis::ThreadPaths::of(self.run, self.window, self.progress)?;
        let sieve = ExportFilter {
            events: self.window,
            ..ExportFilter::default()
        };
        let paths = timemory::gpu_rows::add(paths, self.run, &sieve)?;
        Ok(TimemoryProfile::of_paths(
            self.run,
            paths,
            TimemoryOptions::default(),
        ))
    }

    pub(crate) fn timeline(self, mut writer: impl Writer + Visitor) -> kymo_store::Result<()> {
        self.run.replay(self.window, &mut writer, self.progress)?;
        writer.finish().map_err(Error::Output)
    }

    pub(crate) fn profile(self, mut writer: impl Writer) -> kymo_store::Result<()> {
        self.run.observe(self.window, &mut writer, self.progress)?;
        writer.finish().map_err(Error::Output)
    }
}
