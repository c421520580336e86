//! The options of a recording, and the flags, files and variables that set them.

pub mod job;
pub mod options;
pub mod settings;
pub mod values;

pub use job::Job;
pub use options::{
    BuiltInMetric, DEFAULT_MAX_BYTES, Experiments, Filter, Options, Output, Period, PythonChoice,
    RegionMetric, RegionTrigger, SAMPLE_NS, Schedule, ScheduleClock, Scope, check_keys,
    default_frequency, expand, suffixed,
};
pub use settings::locations::users_folder;
