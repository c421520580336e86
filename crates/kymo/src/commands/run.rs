//! `kymo run`

use std::ffi::OsString;
use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use kymo_record::{Error, Options, Output, Selection};
use kymo_store::{Run, Window};
use regex::Regex;

use crate::output::{say, shell_word};
use crate::report::text;
use crate::{reading, units};

pub const OWN_FAILURE: u8 = 125;
pub const DEFAULT_MAX_SIZE: &str = "10G";
/// A larger run is not read back at the end, so that the job is not kept waiting.
const QUICK_BYTES: u64 = 64 << 20;

#[derive(clap::Args)]
pub struct Arguments {
    /// The run to write [default: PROGRAM.kymo, numbered if that exists]
    #[arg(short, long, value_name = "RUN")]
    output: Option<PathBuf>,
    /// Replace the run if it exists
    #[arg(long)]
    force: bool,
    /// Trace the executable's functions: all, or those whose names match
    #[arg(long, value_name = "REGEX", num_args = 0..=1, require_equals = true, value_parser = parse_pattern)]
    functions: Option<Option<Regex>>,
    /// Also trace the functions of shared libraries whose file names match; implies --functions
    #[arg(long, value_name = "REGEX", value_parser = parse_pattern)]
    libraries: Vec<Regex>,
    /// End the recording, but not the program, when the run is this large
    #[arg(long, value_name = "SIZE", default_value = DEFAULT_MAX_SIZE, value_parser = units::parse_size)]
    max_size: u64,
    /// The program and its arguments
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

fn parse_pattern(text: &str) -> Result<Regex, String> {
    Regex::new(text).map_err(|error| {
        let error = error.to_string();
        let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
        format!("{cause}. Write a regular expression: .* matches anything, and \\ makes a symbol literal")
    })
}

pub fn run(mut arguments: Arguments) -> ExitCode {
    let traces_functions = arguments.functions.is_some() || !arguments.libraries.is_empty();
    let selection =
        Selection { functions: arguments.functions.flatten(), libraries: arguments.libraries };
    let program = arguments.command.remove(0);
    let stem = Path::new(&program).file_name().unwrap_or_default().to_string_lossy().into();
    let options = Options {
        program,
        arguments: arguments.command,
        output: arguments.output.map_or(Output::Numbered(stem), Output::Named),
        force: arguments.force,
        max_bytes: arguments.max_size,
        selection: traces_functions.then_some(selection),
    };
    match kymo_record::record(&options) {
        Ok(outcome) => {
            outcome.warnings.iter().for_each(|warning| say(format_args!("warning: {warning}")));
            if let Err(error) = summarise(&outcome.run) {
                say(format_args!("warning: {error}"));
            }
            let status = outcome.status;
            ExitCode::from(
                status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8,
            )
        }
        Err(error) => {
            say(format_args!("error: {error}"));
            ExitCode::from(match error {
                Error::NotFound(_) => 127,
                Error::NotExecutable(..) => 126,
                _ => OWN_FAILURE,
            })
        }
    }
}

fn summarise(path: &Path) -> kymo_store::Result<()> {
    let run = Run::open(&[path])?;
    let is_quick = run.event_bytes() <= QUICK_BYTES;
    let summary = is_quick.then(|| reading::summarise(&run, Window::ALL)).transpose()?;
    let _ = std::io::stderr().write_all(text::brief(&run, summary.as_ref()).as_bytes());
    let (path, size) = (shell_word(path), units::size(run.event_bytes()));
    say(format_args!("wrote {path} ({size}). Next: kymo report {path}"));
    Ok(())
}
