//! The `kymo` command. This crate only reads flags and calls the libraries that do the work:
//! `cli.rs` lists the commands, and `commands/` has a file for each.

mod cli;
mod commands;
mod debug_log;
mod run_input;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use kymo_config::settings::ResolvedSettings;
use kymo_record::Exit;
use kymo_report::terminal::{Usage, say};

use crate::cli::Cli;

// With the unwinder linked in, the binary needs no libgcc_s, which small images lack.
#[link(name = "gcc_eh", kind = "static", modifiers = "-bundle")]
unsafe extern "C" {}

/// The status of a command that has failed.
const FAILURE: Exit = Exit::Status(1);
/// The status of a command that was used wrongly, which is also clap's.
const BAD_USAGE: Exit = Exit::Status(2);

fn main() -> ExitCode {
    let words = Vec::from_iter(std::env::args_os());
    let amd_tool = commands::compat::Arguments::by_own_name(&words);
    let command_name = words.get(1).and_then(|word| word.to_str());
    // These commands exit with their program's status, so their own failures need a status apart.
    let is_run_or_causal = matches!(command_name, Some("run" | "causal"));
    let has_program = is_run_or_causal || command_name == Some("compat") || amd_tool.is_some();

    let result = debug_log::start().and_then(|()| match amd_tool {
        Some(arguments) => commands::compat::execute(arguments),
        None => parse_and_execute(words, is_run_or_causal),
    });
    let exit = result.unwrap_or_else(|error| {
        say(format_args!("error: {error}"));
        if has_program {
            Exit::of_error(&error)
        } else if error.is::<Usage>() {
            BAD_USAGE
        } else {
            FAILURE
        }
    });
    tracing::debug!(?exit, "ending");
    exit.finish()
}

/// Adds the flags that files, variables and presets stand for to `words`, and runs that command.
/// With `keeps_status_apart`, wrong flags give a status that cannot be taken for the program's.
fn parse_and_execute(mut words: Vec<OsString>, keeps_status_apart: bool) -> anyhow::Result<Exit> {
    let settings = ResolvedSettings::for_command_line(Cli::command(), &words)?;
    settings.announce();
    let after_command_name = words.len().min(2);
    words.splice(
        after_command_name..after_command_name,
        settings.added_flags(),
    );
    match Cli::try_parse_from(words) {
        Ok(cli) => cli.execute(&settings),
        Err(error) if error.use_stderr() && keeps_status_apart => {
            let _ = error.print();
            Ok(Exit::OWN_FAILURE)
        }
        Err(error) => error.exit(),
    }
}
