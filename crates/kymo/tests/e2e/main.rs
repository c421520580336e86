//! Runs the `kymo` binary on real programs. `scripts/test` installs what these tests need.

mod attach;
mod bad_input;
mod binaries;
mod counters;
mod exports;
mod gpu;
mod instrumentation;
mod limits;
mod lost_data;
mod processes;
mod real_code;
mod recorder_dies;
mod reports;
mod restricted;
mod sample_exports;
mod sampling;
mod signals;
mod start_and_exit;
mod support;
mod waits;
