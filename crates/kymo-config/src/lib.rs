//! The options of a recording, and the flags, files and variables that set them.
//!
//! [`Options`] is all that the recorder is told. [`flags`] makes them from a command line, to which
//! [`settings`] first adds what files, variables and presets say. [`job`] finds the parallel job
//! that a process belongs to, which decides where its recording goes.

pub mod flags;
mod gpu_counters;
pub mod job;
pub mod launchers;
pub mod options;
pub mod settings;
pub mod values;

pub use gpu_counters::CounterListFlags;
pub use job::Job;
pub use options::{
    BuiltInMetric, DEFAULT_MAX_BYTES, Experiments, Filter, Options, Output, Period, PythonChoice,
    RegionMetric, RegionTrigger, SAMPLE_NS, Schedule, ScheduleClock, Scope, check_keys,
    default_frequency, expand, suffixed,
};
pub use settings::users_folder;
