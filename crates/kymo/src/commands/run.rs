//! `kymo run`: runs a program, records it, and ends as the program has.

use std::ffi::OsString;

use kymo_config::flags::RecordingFlags;
use kymo_config::launchers::{RecordingCommand, warn_of_launcher};
use kymo_record::{Exit, Origin};

use crate::commands::simulate::print_verdicts;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    flags: RecordingFlags,
    /// The program and its arguments
    #[arg(
        value_name = "COMMAND",
        required = true,
        trailing_var_arg = true,
        help_heading = "Arguments"
    )]
    command: Vec<OsString>,
}

/// `spelled_flags` are all settings as flags, one in each word, for a command that Kymo may suggest.
pub fn execute(arguments: Arguments, spelled_flags: &[OsString]) -> anyhow::Result<Exit> {
    let Arguments { flags, command } = arguments;
    let (program, program_arguments) = command.split_first().expect("clap requires a command");
    let formats = flags.formats();
    let simulates = flags.simulates();
    let mut options = flags.into_options()?;
    if simulates && let Some(selection) = &options.selection {
        print_verdicts(Origin::Program(program), selection)?;
        return Ok(Exit::SUCCESS);
    }
    if let (Some(job), Some(chosen)) = (options.job, &options.ranks)
        && !chosen.contains(job.rank)
    {
        // This rank becomes the program. The call returns only if that fails.
        return Err(kymo_record::run_unrecorded(program, program_arguments).into());
    }

    options.outlives_launcher = true;
    if let Some(cause) = warn_of_launcher(RecordingCommand::Run, spelled_flags, &command) {
        options.known_gap = Some(format!(
            "{cause}. Put `kymo run` just before that, as the warning at the start shows"
        ));
    }
    tracing::debug!(?program, flags = ?spelled_flags, job = ?options.job, "recording");
    let outcome = kymo_record::record(&options, program, program_arguments)?;
    kymo_record::post_run(&outcome, &options, &formats);
    Ok(Exit::of_program(outcome.status))
}
