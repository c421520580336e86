//! The files that are built into Kymo's binary for `kymo compat install`: headers, libraries, CMake
//! packages and Python packages that stand in for AMD's.

macro_rules! carried {
    ($folder:expr, $($path:literal),*) => {
        &[$(($path, include_bytes!(concat!($folder, "/", $path)))),*]
    };
}

/// A list of files, each as its path and its contents.
pub type Files = &'static [(&'static str, &'static [u8])];

pub const HEADERS: Files = carried!(
    "../../../api/include",
    "kymo.h",
    "rocprofiler-sdk-roctx/roctx.h",
    "rocprofiler-systems/categories.h",
    "rocprofiler-systems/causal.h",
    "rocprofiler-systems/types.h",
    "rocprofiler-systems/user.h",
    "roctracer/roctx.h"
);

pub const PYTHON: Files = carried!(
    "../../../api/python",
    "kymo/__init__.py",
    "rocprofsys/__init__.py",
    "rocprofsys/__main__.py",
    "rocprofsys/coverage.py",
    "rocprofsys/profiler.py",
    "rocprofsys/user.py"
);

pub const LIBRARIES: Files = carried!(
    env!("OUT_DIR"),
    "librocprof-sys-user.so.1",
    "libroctx64.so.4",
    "librocprofiler-sdk-roctx.so.1"
);

pub const CMAKE: Files = carried!(
    "../cmake",
    "rocprofiler-systems/rocprofiler-systems-config.cmake",
    "rocprofiler-systems/rocprofiler-systems-config-version.cmake",
    "rocprofiler-sdk-roctx/rocprofiler-sdk-roctx-config.cmake"
);
