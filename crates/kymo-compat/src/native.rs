//! Runs Kymo's own commands, from the flags that a command of AMD's has been translated to.

use std::ffi::OsString;

use anyhow::Result;
use kymo_config::flags::{CausalFlags, RecordingFlags, parse_flags};
use kymo_config::launchers::{RecordingCommand, warn_of_launcher};
use kymo_config::{CounterListFlags, Options};
use kymo_record::{Exit, Outcome};

/// The recording options that these flags of `kymo run` ask for.
pub fn options(flags: &[String]) -> Result<Options> {
    Ok(parse_flags::<RecordingFlags>(flags)?.into_options()?)
}

/// Runs `kymo causal`, and returns its exit status.
pub fn causal(flags: &[String], command: &[OsString]) -> Result<Exit> {
    let mut words = Vec::from_iter(flags.iter().map(OsString::from));
    words.push("--".into());
    words.extend_from_slice(command);
    let options = parse_flags::<CausalFlags>(words)?.options()?;
    let outcome = kymo_record::record(&options, &command[0], &command[1..])?;
    kymo_record::post_run(&outcome, &options, &[]);
    Ok(status_of(&outcome))
}

/// Runs `kymo list`. The first word is the subject, `counters`.
pub fn list(words: &[String]) -> Result<()> {
    parse_flags::<CounterListFlags>(&words[1..])?.print_list()
}

/// Prints what to run instead, if `command` is a launcher that `tool` cannot follow. The last
/// argument is the flag for the tool's folder, and that folder.
pub fn advise_on_launcher(
    command: &[OsString],
    tool: &str,
    flags: &[OsString],
    [folder_flag, folder]: [&str; 2],
) {
    let own = RecordingCommand::Compat {
        tool,
        folder_flag,
        folder,
    };
    warn_of_launcher(own, flags, command);
}

/// The exit status that `kymo run` would have.
pub fn status_of(outcome: &Outcome) -> Exit {
    Exit::of_program(outcome.status)
}

/// Prints the summary of `kymo run`.
pub fn summarise(outcome: &Outcome) {
    kymo_record::post_run(outcome, &Options::default(), &[]);
}
