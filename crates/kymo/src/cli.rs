//! The list of Kymo's commands. The comments on `Cli` and on the commands are the help text.

use clap::{CommandFactory, Parser, Subcommand};
use kymo_config::flags::CausalFlags;
use kymo_config::settings::ResolvedSettings;
use kymo_record::Exit;

use crate::commands::{
    attach, causal, compat, control, demo, demo_workload, diff, doctor, export, generate, import,
    instrument, list, query, report, run, validate, view,
};

/// Shows where the time of an unmodified Linux program goes.
#[derive(Parser)]
#[command(
    name = "kymo",
    version,
    after_help = "To see it work, run `kymo demo`."
)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a program and record it
    Run(run::Arguments),
    /// Record a running process, and leave it running
    Attach(attach::Arguments),
    /// Run a program, and predict what speeding up its code would gain
    Causal(CausalFlags),
    /// Write a copy of a binary that records its functions under `kymo run`
    Instrument(instrument::Arguments),
    /// Start, stop or dump a recording from outside
    Control(control::Arguments),
    /// Summarise recorded runs
    Report(report::Arguments),
    /// Show recorded runs on a timeline, in a browser
    View(view::Arguments),
    /// Say what has become slower or faster between two runs
    Diff(diff::Arguments),
    /// Ask recorded runs a question in SQL
    Query(query::Arguments),
    /// Write recorded runs in another tool's format
    Export(export::Arguments),
    /// Turn files of rocprofv3, rocpd, Chrome or torch.profiler into a run
    Import(import::Arguments),
    /// Check a rocpd database against validation rules
    Validate(validate::Arguments),
    /// Measure Broadcast or AllGather between ranks, as nccl-tests does
    Collective(kymo_collective::Flags),
    /// Stand in for the rocprof-sys commands and rocprofv3, or install links under their names
    Compat(compat::Arguments),
    /// Show what can be chosen
    List(list::Arguments),
    /// Write shell completions or man pages
    Generate(generate::Arguments),
    /// Say what this machine allows, and how to get the rest
    Doctor(doctor::Arguments),
    /// Profile a built-in workload, and say what to try next
    Demo(demo::Arguments),
    #[command(hide = true)]
    DemoWorkload,
}

impl Cli {
    /// Runs the command, and returns how Kymo is to end.
    pub fn execute(self, settings: &ResolvedSettings) -> anyhow::Result<Exit> {
        match self.command {
            // These commands choose their own status.
            Command::Run(arguments) => return run::execute(arguments, &settings.all_flags()),
            Command::Causal(flags) => return causal::execute(flags),
            Command::Compat(arguments) => return compat::execute(arguments),
            Command::Validate(arguments) => return validate::execute(arguments),
            Command::Collective(arguments) => {
                return kymo_collective::run(arguments).map(Exit::Status);
            }

            Command::Attach(arguments) => attach::execute(arguments)?,
            Command::Instrument(arguments) => instrument::execute(arguments)?,
            Command::Control(arguments) => control::execute(arguments)?,
            Command::Report(arguments) => report::execute(arguments)?,
            Command::View(arguments) => view::execute(arguments)?,
            Command::Diff(arguments) => diff::execute(arguments)?,
            Command::Query(arguments) => query::execute(arguments)?,
            Command::Export(arguments) => export::execute(arguments)?,
            Command::Import(arguments) => import::execute(arguments)?,
            Command::List(arguments) => list::execute(arguments)?,
            Command::Generate(arguments) => generate::execute(arguments, Self::command())?,
            Command::Doctor(arguments) => doctor::execute(arguments)?,
            Command::Demo(arguments) => demo::execute(arguments)?,
            Command::DemoWorkload => demo_workload::execute()?,
        }
        Ok(Exit::SUCCESS)
    }
}
