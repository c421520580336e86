//! The `kymo` command.

mod collective;
mod commands;
mod concluding;
mod ending;
mod export_shares;
mod exporting;
mod gpu_flags;
mod launchers;

mod python_flags;
mod reading;
mod recording;
mod selecting;
mod settings;
mod temporary;
mod timing;
mod within;

use std::process::ExitCode;

use kymo_report::terminal as output;

use clap::{CommandFactory, Parser, Subcommand};
use commands::{
    attach, causal, compat, control, demo, diff, doctor, export, generate, import, instrument,
    list, query, report, run, validate, view,
};

// With the unwinder linked in, the binary needs no libgcc_s, which small images lack.
#[link(name = "gcc_eh", kind = "static", modifiers = "-bundle")]
unsafe extern "C" {}

/// Shows where the time of an unmodified Linux program goes.
#[derive(Parser)]
#[command(
    name = "kymo",
    version,
    after_help = "To see it work, run `kymo demo`."
)]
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
    Collective(commands::collective::Arguments),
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

fn main() -> ExitCode {
    if let Some(arguments) = compat::Arguments::by_own_name() {
        return compat::compat(arguments);
    }
    let mut words = Vec::from_iter(std::env::args_os());
    // These exit with their program's status, so their own failures need a status apart.
    let has_program = words.get(1).is_some_and(|it| it == "run" || it == "causal");
    let settings = match settings::Resolved::of(Cli::command(), &words) {
        Ok(settings) => settings,
        Err(error) if has_program => return run::exit_code(Err(error.into())),
        Err(error) => return fail(error.into()),
    };
    settings.announce();
    let after_command = words.len().min(2);
    words.splice(after_command..after_command, settings.added_flags());
    let cli = match Cli::try_parse_from(words) {
        Ok(cli) => cli,
        Err(error) if error.use_stderr() && has_program => {
            let _ = error.print();
            return run::OWN_FAILURE.into();
        }
        Err(error) => error.exit(),
    };
    let result = match cli.command {
        Command::Run(arguments) => return run::run(arguments, &settings.all_flags()),
        Command::Causal(arguments) => return run::exit_code(causal::causal(arguments)),
        Command::Compat(arguments) => return compat::compat(arguments),
        Command::Report(arguments) => report::report(arguments),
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
        Command::Generate(arguments) => generate::generate(arguments, Cli::command()),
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
