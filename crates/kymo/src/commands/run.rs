//! `kymo run`

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitCode;

use kymo_record::{Error, Options, Outcome, Selection};
use regex::Regex;

use crate::output::say;
use crate::recording::{self, Settings};

pub const OWN_FAILURE: u8 = 125;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    settings: Settings,
    /// Trace the executable's functions: all, or those whose names match
    #[arg(long, value_name = "REGEX", num_args = 0..=1, require_equals = true, value_parser = parse_pattern)]
    functions: Option<Option<Regex>>,
    /// Also trace the functions of shared libraries whose file names match; implies --functions
    #[arg(long, value_name = "REGEX", value_parser = parse_pattern)]
    libraries: Vec<Regex>,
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

pub fn run(arguments: Arguments) -> ExitCode {
    match record(arguments) {
        Ok(outcome) => {
            recording::conclude(&outcome);
            let status =
                outcome.status.and_then(|it| it.code().or(it.signal().map(|signal| 128 + signal)));
            status.map_or(OWN_FAILURE, |status| status as u8).into()
        }
        Err(error) => {
            say(format_args!("error: {error}"));
            ExitCode::from(match error.downcast_ref() {
                Some(Error::NotFound(_)) => 127,
                Some(Error::NotExecutable(..)) => 126,
                _ => OWN_FAILURE,
            })
        }
    }
}

fn record(
    Arguments { settings, functions, libraries, command }: Arguments,
) -> anyhow::Result<Outcome> {
    let traces_functions = functions.is_some() || !libraries.is_empty();
    let selection =
        traces_functions.then(|| Selection { functions: functions.flatten(), libraries });
    let options = Options { selection, ..settings.into_options()? };
    Ok(kymo_record::record(&options, &command[0], &command[1..])?)
}
