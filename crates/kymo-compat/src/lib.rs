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
mod sys;
mod tool;
mod v3;
mod words;

use std::ffi::OsString;

use anyhow::{Result, bail};
pub use dry::{check_config, check_input};
use kymo_record::{Options, Outcome};
use kymo_store::Run;
use tool::Tool;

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

/// Kymo's own commands, and its terminal.
pub trait Kymo {
    /// What these flags of `kymo run` ask for.
    fn options(&self, flags: &[String]) -> Result<Options>;
    /// Runs `kymo causal`, and returns its exit status.
    fn causal(&self, flags: &[String], command: &[OsString]) -> Result<u8>;
    /// Runs `kymo list`.
    fn list(&self, words: &[String]) -> Result<()>;
    /// Prints what to run instead, if `command` is a launcher that `tool` cannot follow. `output`
    /// is the flag for the tool's folder, and that folder.
    fn advise_on_launcher(
        &self,
        command: &[OsString],
        tool: &str,
        flags: &[OsString],
        output: [&str; 2],
    );
    /// The exit status of `kymo run`.
    fn status_of(&self, outcome: &Outcome) -> u8;
    /// What a run lacks, in words.
    fn gaps(&self, run: &Run) -> Vec<String>;
    /// Prints the summary of `kymo run`.
    fn summarise(&self, outcome: &Outcome);
    /// A word of a command that is shown.
    fn quoted(&self, word: &str) -> String;
    /// One line of Kymo's own on stderr.
    fn say(&self, line: &str);
    /// A result on stdout.
    fn print(&self, text: &str) -> Result<()>;
    /// One on stderr.
    fn print_aside(&self, text: &str);
}

/// Acts as the tool `name`, or as `install`. Returns the exit status.
pub fn act_as(name: &str, words: &[OsString], kymo: &dyn Kymo) -> Result<u8> {
    let tool = &Tool::new(name, words, kymo);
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
