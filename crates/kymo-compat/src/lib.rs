//! Drop-in replacements for the commands of AMD's profilers, rocprofiler-systems and rocprofv3.
//!
//! Each *tool* translates its flags, variables and files into the flags of a command of Kymo's, has
//! that record a run, and exports the run under the names that AMD's tool gives. The folder
//! `tables/` lists the flags and settings of each tool.

mod bundled;
mod files;
mod flags;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod install;
mod keys;
mod launch_time;
mod native;
mod output;
mod rocprof_sys;
mod rocprofv3;
mod tool;
mod words;

use std::ffi::OsString;

use anyhow::{Result, bail};
pub use install::NAMES;
use tool::Tool;

/// Runs the tool `name`, or `install`, with the arguments `words`. Returns the exit status.
pub fn act_as(name: &str, words: &[OsString]) -> Result<kymo_record::Exit> {
    let tool = &Tool::new(name, words);
    match name {
        "rocprof-sys-run" | "rocprof-sys-sample" => rocprof_sys::run::main(tool),
        "rocprof-sys-instrument" => rocprof_sys::instrument::main(tool),
        "rocprof-sys-causal" => rocprof_sys::causal::main(tool),
        "rocprof-sys-avail" => rocprof_sys::avail::main(tool),
        "rocprof-sys-python" => rocprof_sys::python::main(tool),
        "rocprof-sys-attach" => rocprof_sys::attach::main(tool),
        "rocprofv3" => rocprofv3::main(tool),
        "install" => install::main(tool),
        _ => bail!(
            "there is no tool {name:?}. The nearest is {}",
            words::nearest(name, NAMES.into_iter().chain(["install"]))
        ),
    }
}
