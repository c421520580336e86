//! `kymo run`

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitCode;

use kymo_record::{Error, Origin, Outcome};

use crate::output::say;
use crate::recording::Settings;
use crate::{ending, launchers, selecting};

pub const OWN_FAILURE: u8 = 125;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    settings: Settings,
    /// The program and its arguments
    #[arg(
        value_name = "COMMAND",
        required = true,
        trailing_var_arg = true,
        help_heading = "Arguments"
    )]
    command: Vec<OsString>,
}

/// `flags` spell the settings out, for a command that Kymo may suggest.
pub fn run(arguments: Arguments, flags: &[OsString]) -> ExitCode {
    exit_code(record(arguments, flags))
}

/// For the commands that exit as their program does.
pub fn exit_code(result: anyhow::Result<u8>) -> ExitCode {
    match result {
        Ok(status) => ending::end_with(status),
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

/// Returns the exit status.
fn record(Arguments { settings, command }: Arguments, flags: &[OsString]) -> anyhow::Result<u8> {
    let (formats, simulates) = (settings.format.clone(), settings.selection.simulate);
    let mut options = settings.into_options()?;
    if let Some(selection) = options.selection.as_ref().filter(|_| simulates) {
        return selecting::simulate(Origin::Program(&command[0]), selection).map(|()| 0);
    }
    if options
        .job
        .zip(options.ranks.as_ref())
        .is_some_and(|(job, chosen)| !chosen.contains(job.rank))
    {
        return Err(kymo_record::run_unrecorded(&command[0], &command[1..]).into());
    }
    options.outlives_launcher = true;
    options.known_gap = launchers::advise(&command, flags);
    let outcome = kymo_record::record(&options, &command[0], &command[1..])?;
    crate::concluding::conclude(&outcome, &options, &formats);
    Ok(status_of(&outcome))
}

pub fn status_of(outcome: &Outcome) -> u8 {
    let status = outcome
        .status
        .and_then(|it| it.code().or(it.signal().map(ending::status_of_signal)));
    status.map_or(OWN_FAILURE, |status| status as u8)
}
