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
use kymo_config::Options;
use kymo_config::flags::{CausalFlags, RecordingFlags, parse_flags};
use kymo_config::launchers::{RecordingCommand, warn_of_launcher};
use kymo_record::{Exit, Outcome};
use kymo_report::terminal::{self, printable};
use kymo_store::Run;
use std::io::Write;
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
    fn causal(&self, flags: &[String], command: &[OsString]) -> Result<kymo_record::Exit>;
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
    fn status_of(&self, outcome: &Outcome) -> kymo_record::Exit;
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
pub fn act_as(name: &str, words: &[OsString]) -> Result<kymo_record::Exit> {
    let tool = &Tool::new(name, words, &Own);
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

fn printable_lines(text: &str) -> String {
    text.lines().map(|line| printable(line) + "\n").collect()
}

struct Own;

impl Kymo for Own {
    fn options(&self, flags: &[String]) -> Result<Options> {
        Ok(parse_flags::<RecordingFlags>(flags)?.into_options()?)
    }

    fn causal(&self, flags: &[String], command: &[OsString]) -> Result<Exit> {
        let words = flags
            .iter()
            .map(OsString::from)
            .chain(["--".into()])
            .chain(command.iter().cloned());
        let options = parse_flags::<CausalFlags>(words)?.options()?;
        let outcome = kymo_record::record(&options, &command[0], &command[1..])?;
        kymo_record::post_run(&outcome, &options, &[]);
        Ok(Exit::of_program(outcome.status))
    }

    fn list(&self, words: &[String]) -> Result<()> {
        parse_flags::<kymo_config::CounterListFlags>(&words[1..])?.print_list()
    }

    fn advise_on_launcher(
        &self,
        command: &[OsString],
        tool: &str,
        flags: &[OsString],
        output: [&str; 2],
    ) {
        let [folder_flag, folder] = output;
        warn_of_launcher(
            RecordingCommand::Compat {
                tool,
                folder_flag,
                folder,
            },
            flags,
            command,
        );
    }

    fn status_of(&self, outcome: &Outcome) -> Exit {
        Exit::of_program(outcome.status)
    }

    fn gaps(&self, run: &Run) -> Vec<String> {
        kymo_report::gaps(run, None)
            .into_iter()
            .map(|gap| gap.text)
            .collect()
    }

    fn summarise(&self, outcome: &Outcome) {
        kymo_record::post_run(outcome, &Options::default(), &[]);
    }

    fn quoted(&self, word: &str) -> String {
        terminal::shell_word(word.as_ref())
    }

    fn say(&self, line: &str) {
        terminal::say(line);
    }

    fn print(&self, text: &str) -> Result<()> {
        terminal::print(&printable_lines(text))
    }

    fn print_aside(&self, text: &str) {
        let _ = std::io::stderr().write_all(printable_lines(text).as_bytes());
    }
}
