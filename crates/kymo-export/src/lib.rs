//! Writes runs in other tools' formats. All but `firefox` stream, so that memory stays flat.

mod causal;
mod chrome;
mod coverage;
pub mod files;
mod firefox;
mod folded;
mod interruption;
mod lcov;
mod parquet;
mod perfetto;
mod pprof;
mod protobuf;
mod rocpd;
mod rocprofv3;
mod shares;
mod sieve;
mod staging;
mod temporary;
mod timemory;

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use kymo_analysis::{details, timeline};
use kymo_store::{Category, Error, Observer, Run, Visitor, Window};

pub use interruption::RemoveOnSignal;
pub use parquet::PARQUET_TABLES;
pub use rocprofv3::{AgentIndex, DomainStatistics, Text as CsvText, domain_statistics};
pub use shares::SharedExport;
pub use sieve::{ExportFilter, export_filtered};
pub use staging::stage;
pub use temporary::TemporaryFolder;
pub use timemory::{TimemoryOptions, TimemoryProfile};

/// Where a format lists call paths, those beyond this many fold into `[other]`.
const MAX_PATHS: usize = 1_000_000;

/// A format that runs can be exported to.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    /// A timeline for ui.perfetto.dev
    Perfetto,
    /// AMD's SQLite database
    Rocpd,
    /// Chrome's trace events, as JSON
    Chrome,
    /// Stacks with their on-CPU sample counts, for flame graphs
    Folded,
    /// Launch stacks, or else NVTX ranges, with the nanoseconds of their GPU work
    FoldedGpu,
    /// A folder of rocprofv3's tables and statistics
    Csv,
    /// rocprofv3's JSON
    Json,
    /// A folder of tables by rank, for DuckDB and Spark
    Parquet,
    /// Samples and waits for Google's pprof
    Pprof,
    /// Samples and waits for profiler.firefox.com
    Firefox,
    /// Traced call paths as timemory's JSON, for Hatchet
    Timemory,
    /// The same as a table
    TimemoryText,
    /// Coverage as rocprofiler-systems' JSON
    Coverage,
    /// Coverage with a line for each function or block
    CoverageText,
    /// Coverage for lcov and genhtml
    Lcov,
    /// Causal experiments as rocprofiler-systems' JSON
    Causal,
    /// The same for Coz's viewer
    Coz,
}

impl Format {
    /// Those that hold coverage.
    pub const COVERAGE: [Self; 3] = [Self::Coverage, Self::CoverageText, Self::Lcov];

    /// Those that hold causal experiments.
    pub const CAUSAL: [Self; 2] = [Self::Causal, Self::Coz];

    /// What its file is called inside a run.
    pub fn file_name(self) -> &'static str {
        match self {
            Self::Perfetto => "trace.pftrace",
            Self::Rocpd => "rocpd.db",
            Self::Chrome => "chrome.json",
            Self::Folded => "stacks.folded",
            Self::FoldedGpu => "gpu.folded",
            Self::Csv => "csv",
            Self::Json => "results.json",
            Self::Parquet => "parquet",
            Self::Pprof => "profile.pb.gz",
            Self::Firefox => "firefox.json",
            Self::Timemory => "wall_clock.json",
            Self::TimemoryText => "wall_clock.txt",
            Self::Coverage => "coverage.json",
            Self::CoverageText => "coverage.txt",
            Self::Lcov => "coverage.info",
            Self::Causal => "experiments.json",
            Self::Coz => "experiments.coz",
        }
    }

    /// Whether it is a folder of files.
    pub fn is_folder(self) -> bool {
        matches!(self, Self::Csv | Self::Parquet)
    }

    /// If `run` has nothing of what the format holds: that, and how to get it.
    pub fn missing_data(self, run: &Run) -> Option<[&'static str; 2]> {
        let has_calls = || {
            run.names
                .iter()
                .any(|it| it.category.is_region() && it.category != Category::Process)
        };
        match self {
            Self::Folded | Self::Pprof | Self::Firefox if run.stacks.locations.is_empty() => {
                Some(["samples", "Record for longer, without --no-sample"])
            }
            Self::Timemory | Self::TimemoryText if !has_calls() => {
                Some(["traced calls", "Record with --functions"])
            }
            Self::FoldedGpu
                if !run.names.iter().any(|it| {
                    [Category::KERNELS, Category::COPIES]
                        .as_flattened()
                        .contains(&it.category)
                }) =>
            {
                Some(["GPU work", "Record a program that uses a GPU"])
            }
            Self::Csv | Self::Json
                if run.instructions.is_empty()
                    && run
                        .names
                        .iter()
                        .all(|it| rocprofv3::Domain::of(it.category).is_none()) =>
            {
                Some([
                    "GPU work, markers and traced calls",
                    "Record with --functions, or choose another format",
                ])
            }
            _ if Self::COVERAGE.contains(&self) && run.points.is_empty() => {
                Some(["coverage", "Record with --coverage"])
            }
            Self::Causal | Self::Coz
                if run.parts.iter().all(|it| it.trial.experiments.is_empty()) =>
            {
                Some(["causal experiments", "Record with `kymo causal`"])
            }
            Self::Lcov if run.points.iter().all(|it| it.lines.is_empty()) => {
                Some(["source lines", "Build with -g"])
            }
            _ => None,
        }
    }
}

/// For formats that have no escapes.
fn one_line(text: &str) -> String {
    text.replace(char::is_control, " ")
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

struct Job<'a> {
    run: &'a Run,
    window: Window,
    progress: &'a mut dyn FnMut(u64),
}

impl<'a> Job<'a> {
    fn paths(self) -> kymo_store::Result<TimemoryProfile<'a>> {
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
