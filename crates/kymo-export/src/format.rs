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
    /// Traced call paths as timemory's table
    TimemoryText,
    /// Coverage as rocprofiler-systems' JSON
    Coverage,
    /// Coverage with a line for each function or block
    CoverageText,
    /// Coverage for lcov and genhtml
    Lcov,
    /// Causal experiments as rocprofiler-systems' JSON
    Causal,
    /// Causal experiments for Coz's viewer
    Coz,
}

impl Format {
    /// The formats that hold coverage.
    pub const COVERAGE: [Self; 3] = [Self::Coverage, Self::CoverageText, Self::Lcov];

    /// The formats that hold causal experiments.
    pub const CAUSAL: [Self; 2] = [Self::Causal, Self::Coz];

    /// The name of the format's file or folder inside a run.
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

    /// Whether the format is a folder of files.
    pub fn is_folder(self) -> bool {
        matches!(self, Self::Csv | Self::Parquet)
    }

    /// What the format holds, if `run` has none of that.
    pub fn missing_data(self, run: &Run) -> Option<MissingData> {
        let has_any =
            |is_wanted: fn(Category) -> bool| run.names.iter().any(|name| is_wanted(name.category));
        let (what, remedy) = match self {
            Self::Folded | Self::Pprof | Self::Firefox if run.stacks.locations.is_empty() => {
                ("samples", "Record for longer, without --no-sample")
            }
            Self::Timemory | Self::TimemoryText if !has_any(is_traced_call) => {
                ("traced calls", "Record with --functions")
            }
            Self::FoldedGpu if !has_any(is_gpu_work) => {
                ("GPU work", "Record a program that uses a GPU")
            }
            Self::Csv | Self::Json if run.instructions.is_empty() && !has_any(is_in_rocprofv3) => (
                "GPU work, markers and traced calls",
                "Record with --functions, or choose another format",
            ),
            Self::Coverage | Self::CoverageText | Self::Lcov if run.points.is_empty() => {
                ("coverage", "Record with --coverage")
            }
            Self::Lcov if run.points.iter().all(|point| point.lines.is_empty()) => {
                ("source lines", "Build with -g")
            }
            Self::Causal | Self::Coz if !has_experiments(run) => {
                ("causal experiments", "Record with `kymo causal`")
            }
            _ => return None,
        };
        Some(MissingData { what, remedy })
    }
}

/// The kind of data that a format needs and a run lacks, in words for the user.
pub struct MissingData {
    /// The kind of data, such as "samples".
    pub what: &'static str,
    /// How to record it.
    pub remedy: &'static str,
}

fn is_traced_call(category: Category) -> bool {
    category.is_region() && category != Category::Process
}

fn is_gpu_work(category: Category) -> bool {
    Category::KERNELS.contains(&category) || Category::COPIES.contains(&category)
}

fn is_in_rocprofv3(category: Category) -> bool {
    rocprofv3::Domain::of(category).is_some()
}

fn has_experiments(run: &Run) -> bool {
    run.parts
        .iter()
        .any(|part| !part.causal.experiments.is_empty())
}
