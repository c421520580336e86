//! Translates the commands of rocprofiler-systems and rocprofv3 to Kymo's settings and exports.

/// The names that the binary answers to, beside its own.
pub const NAMES: [&str; 8] = [
    "rocprof-sys-run",
    "rocprof-sys-sample",
    "rocprof-sys-instrument",
    "rocprof-sys-causal",
    "rocprof-sys-avail",
    "rocprof-sys-python",
    "rocprof-sys-attach",
    "rocprofv3",
];
