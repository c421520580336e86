//! Passes a run's events through the writer of the chosen format.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use kymo_store::{Error, Run, TimeRange, Visitor};

use crate::format::Format;
use crate::writer::Writer;
use crate::{
    ExportFilter, TimemoryOptions, TimemoryProfile, causal, chrome, coverage, firefox, folded,
    lcov, parquet, perfetto, pprof, rocpd, rocprofv3, timemory,
};

/// Writes the time `range` of `run` to the empty file or folder at `path`. `progress` is called
/// with the size of each chunk of the run that has been read.
pub fn export(
    run: &Run,
    range: TimeRange,
    format: Format,
    path: &Path,
    progress: &mut dyn FnMut(u64),
) -> kymo_store::Result<()> {
    let replay = Replay {
        run,
        range,
        progress,
    };
    let file = || File::create(path).map_err(Error::Output);
    match format {
        Format::Perfetto => replay.timeline(perfetto::Trace::new(run, file()?)),
        Format::Rocpd => {
            replay.timeline(rocpd::Database::create(run, path).map_err(Error::Output)?)
        }
        Format::Chrome => replay.timeline(chrome::Trace::new(run, file()?)),
        Format::Folded => replay.profile(folded::Folded::new(run, file()?)),
        Format::FoldedGpu => replay.timeline(folded::Folded::new(run, file()?).of_gpu_work()),
        Format::Csv => replay.timeline(rocprofv3::Export::new(run, rocprofv3::Csv::new(path))),
        Format::Json => replay.timeline(rocprofv3::Export::new(
            run,
            rocprofv3::Json::new(path).map_err(Error::Output)?,
        )),
        Format::Parquet => replay.timeline(parquet::Tables::new(run, path)),
        Format::Pprof => replay.profile(pprof::Profile::new(run, file()?)),
        Format::Firefox => replay.profile(firefox::Profile::new(run, file()?)),
        Format::Timemory => replay
            .call_paths()
            .and_then(|profile| buffered(file()?, |out| profile.write_json(None, out))),
        Format::TimemoryText => replay
            .call_paths()
            .and_then(|profile| buffered(file()?, |out| profile.write_text(None, out))),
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

/// One pass over a time range of a run.
pub struct Replay<'a> {
    pub(crate) run: &'a Run,
    pub(crate) range: TimeRange,
    pub(crate) progress: &'a mut dyn FnMut(u64),
}

impl<'a> Replay<'a> {
    /// Gathers the statistics of each traced call path.
    pub(crate) fn call_paths(self) -> kymo_store::Result<TimemoryProfile<'a>> {
        let call_paths = kymo_analysis::ThreadPaths::of(self.run, self.range, self.progress)?;
        let filter = ExportFilter {
            events: self.range,
            ..ExportFilter::default()
        };
        let call_paths = timemory::gpu_rows::add(call_paths, self.run, &filter)?;
        Ok(TimemoryProfile::of_paths(
            self.run,
            call_paths,
            TimemoryOptions::default(),
        ))
    }

    /// Shows the writer all events, and finishes it.
    pub(crate) fn timeline(self, mut writer: impl Writer + Visitor) -> kymo_store::Result<()> {
        self.run.replay(self.range, &mut writer, self.progress)?;
        writer.finish().map_err(Error::Output)
    }

    /// Shows the writer only samples, thread states and counters, which is faster, and finishes it.
    pub(crate) fn profile(self, mut writer: impl Writer) -> kymo_store::Result<()> {
        self.run.observe(self.range, &mut writer, self.progress)?;
        writer.finish().map_err(Error::Output)
    }
}
