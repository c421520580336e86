//! The formats that a run can be exported in, and what each needs of it.

use kymo_store::{Category, Run};

use crate::rocprofv3;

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
    /// The formats that hold coverage.
    pub const COVERAGE: [Self; 3] = [Self::Coverage, Self::CoverageText, Self::Lcov];

    /// The formats that hold causal experiments.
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
