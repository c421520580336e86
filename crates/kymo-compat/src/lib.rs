//! Translates the commands of rocprofiler-systems and rocprofv3 to Kymo's settings and exports.
//!
//! Each tool turns its flags and files into the flags of a command of Kymo's, has that record a run,
//! and exports the run under the names that AMD's tool gives. `tables/` has the flags and settings.

mod bundled;
mod dry;
mod files;
mod flags;
mod install;
mod keys;
mod launch_time;
mod native;
mod output;
mod sys;
mod tool;
mod v3;
mod words;

use std::ffi::OsString;

use anyhow::{Result, bail};
pub use dry::{check_config, check_input};
pub use install::NAMES;
use tool::Tool;

/// Acts as the tool `name`, or as `install`. Returns the exit status.
pub fn act_as(name: &str, words: &[OsString]) -> Result<kymo_record::Exit> {
    let tool = &Tool::new(name, words);
    match name {
        "rocprof-sys-run" | "rocprof-sys-sample" => sys::run::main(tool),
        "rocprof-sys-instrument" => sys::instrument::main(tool),
        "rocprof-sys-causal" => sys::causal::main(tool),
        "rocprof-sys-avail" => sys::avail::main(tool),
        "rocprof-sys-python" => sys::python::main(tool),
        "rocprof-sys-attach" => sys::attach::main(tool),
        "rocprofv3" => v3::main(tool),
        "install" => install::main(tool),
        _ => bail!(
            "there is no tool {name:?}. The nearest is {}",
            words::nearest(name, NAMES.into_iter().chain(["install"]))
        ),
    }
}
