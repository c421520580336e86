//! `kymo control`: sends a command to the recorders that are writing a run.

use std::path::PathBuf;

use kymo_config::{Output, check_keys};
use kymo_record::ControlCommand;
use kymo_report::terminal::{Usage, print, printable, warn};

#[derive(clap::Args)]
pub struct Arguments {
    action: Action,
    /// The run that is being recorded [default: the one that this command is part of]
    run: Option<PathBuf>,
    /// The run that `dump` writes [default: RUN-dump.kymo, numbered if that exists]
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    /// Replace that run if it exists
    #[arg(long)]
    force: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Action {
    /// Open a window
    Start,
    /// Close the window, and leave the run complete
    Stop,
    /// Copy what has been recorded into a run of its own, and print its name
    Dump,
    /// Print "recording" or "paused"
    Status,
}

pub fn execute(arguments: Arguments) -> anyhow::Result<()> {
    let Arguments {
        action,
        run,
        output,
        force,
    } = arguments;
    if let Some(path) = &output {
        if action != Action::Dump {
            return Err(Usage("only `dump` writes a run. Leave -o out".into()).into());
        }
        check_keys(path).map_err(Usage)?;
    }
    let command = match action {
        Action::Start => ControlCommand::Start,
        Action::Stop => ControlCommand::Stop,
        Action::Dump => ControlCommand::Flush,
        Action::Status => ControlCommand::Status,
    };
    let recorders = kymo_record::control(run.as_deref(), command)?;
    if recorders.unreached > 0 {
        let effect = match action {
            Action::Dump => "The dump has what they have written into the run so far",
            _ => "Run this command on each host",
        };
        warn(format_args!(
            "{} recorder(s) are on other hosts or have been killed. {effect}",
            recorders.unreached
        ));
    }
    match action {
        Action::Start | Action::Stop => Ok(()),
        Action::Status if recorders.is_recording => print("recording\n"),
        Action::Status => print("paused\n"),
        Action::Dump => {
            let output = output.map_or(Output::AfterProgram, Output::Named);
            let copy = recorders.copy_to(&output, force)?;
            print(&format!("{}\n", printable(&copy.to_string_lossy())))
        }
    }
}
