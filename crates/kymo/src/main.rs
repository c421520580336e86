//! The `kymo` command.

mod collective;
mod commands;
mod concluding;
mod exporting;
mod gpu_flags;
mod output;
mod python_flags;
mod reading;
mod recording;
mod report;
mod selecting;
mod timing;
mod units;
mod within;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use commands::{
    attach, causal, compat, control, demo, diff, doctor, export, import, instrument, list, query,
    report as report_command, run, validate, view,
};

/// Shows where the time of an unmodified Linux program goes.
#[derive(Parser)]
#[command(name = "kymo", version, after_help = "To see it work, run `kymo demo`.")]
struct Cli {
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
    Causal(causal::Arguments),
    /// Write a copy of a binary that records its functions under `kymo run`
    Instrument(instrument::Arguments),
    /// Start, stop or dump a recording from outside
    Control(control::Arguments),
    /// Summarise recorded runs
    Report(report_command::Arguments),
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
    Collective(commands::collective::Arguments),
    /// Stand in for the rocprof-sys commands and rocprofv3, or install links under their names
    Compat(compat::Arguments),
    /// Show what can be chosen
    List(list::Arguments),
    /// Say what this machine allows, and how to get the rest
    Doctor(doctor::Arguments),
    /// Profile a built-in workload, and say what to try next
    Demo(demo::Arguments),
    #[command(hide = true)]
    DemoWorkload,
}

fn main() -> ExitCode {
    if let Some(arguments) = compat::Arguments::by_own_name() {
        return compat::compat(arguments);
    }
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        // These exit with their program's status, so their own failures need a status apart.
        Err(error)
            if error.use_stderr()
                && std::env::args_os().nth(1).is_some_and(|it| it == "run" || it == "causal") =>
        {
            let _ = error.print();
            return run::OWN_FAILURE.into();
        }
        Err(error) => error.exit(),
    };
    let result = match cli.command {
        Command::Run(arguments) => return run::run(arguments),
        Command::Causal(arguments) => return run::exit_code(causal::causal(arguments)),
        Command::Compat(arguments) => return compat::compat(arguments),
        Command::Report(arguments) => report_command::report(arguments),
        Command::View(arguments) => view::view(arguments),
        Command::Diff(arguments) => diff::diff(arguments),
        Command::Query(arguments) => query::query(arguments),
        Command::Export(arguments) => export::export(arguments),
        Command::Import(arguments) => import::import(arguments),
        Command::Attach(arguments) => attach::attach(arguments),
        Command::Instrument(arguments) => instrument::instrument(arguments),
        Command::Control(arguments) => control::control(arguments),
        Command::Validate(arguments) => return validate::validate(arguments).unwrap_or_else(fail),
        Command::Collective(arguments) => {
            return commands::collective::collective(arguments).unwrap_or_else(fail);
        }
        Command::List(arguments) => list::list(arguments),
        Command::Doctor(arguments) => doctor::doctor(arguments),
        Command::Demo(arguments) => demo::demo(arguments),
        Command::DemoWorkload => commands::demo_workload::work(),
    };
    result.map_or_else(fail, |()| ExitCode::SUCCESS)
}

fn fail(error: anyhow::Error) -> ExitCode {
    output::say(format_args!("error: {error}"));
    ExitCode::from(if error.is::<output::Usage>() { 2 } else { 1 })
}
