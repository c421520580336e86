//! `kymo control`

use std::path::PathBuf;

use kymo_record::{Output, Wish};

use crate::output::{Usage, print, printable, say};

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

pub fn control(
    Arguments {
        action,
        run,
        output,
        force,
    }: Arguments,
) -> anyhow::Result<()> {
    if output.is_some() && action != Action::Dump {
        return Err(Usage("only `dump` writes a run. Leave -o out".into()).into());
    }
    output
        .as_deref()
        .map(kymo_record::check_keys)
        .transpose()
        .map_err(Usage)?;
    let wish = match action {
        Action::Start => Wish::Start,
        Action::Stop => Wish::Stop,
        Action::Dump => Wish::Flush,
        Action::Status => Wish::Status,
    };
    let recorder = kymo_record::control(run.as_deref(), wish)?;
    if recorder.unreached > 0 {
        let effect = match action {
            Action::Dump => "The dump has what they have written into the run so far",
            _ => "Run this command on each host",
        };
        say(format_args!(
            "warning: {} recorder(s) are on other hosts or have been killed. {effect}",
            recorder.unreached
        ));
    }
    match action {
        Action::Start | Action::Stop => Ok(()),
        Action::Status => print(if recorder.is_recording {
            "recording\n"
        } else {
            "paused\n"
        }),
        Action::Dump => {
            let copy =
                recorder.copy_to(&output.map_or(Output::AfterProgram, Output::Named), force)?;
            print(&(printable(&copy.to_string_lossy()) + "\n"))
        }
    }
}
