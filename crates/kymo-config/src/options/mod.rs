//! What a recording is asked to do: [`Options`], and the types of its fields.

pub(crate) mod budget;
pub(crate) mod experiments;
pub(crate) mod output;
pub(crate) mod path_keys;
pub(crate) mod python;
pub(crate) mod recording;
pub(crate) mod region_metric;
pub(crate) mod schedule;

pub use budget::{SAMPLE_NS, default_frequency};
pub use experiments::{Experiments, Filter, Scope};
pub use output::Output;
pub use path_keys::{check_keys, expand, suffixed};
pub use python::PythonChoice;
pub use recording::{DEFAULT_MAX_BYTES, Options};
pub use region_metric::{BuiltInMetric, RegionMetric};
pub use schedule::{Period, RegionTrigger, Schedule, ScheduleClock};
