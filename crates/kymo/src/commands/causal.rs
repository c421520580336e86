//! `kymo causal`

use std::ffi::OsString;
use std::path::PathBuf;

use clap::ValueEnum;
use kymo_analysis::Causal;
use kymo_config::values::{parse_seconds, parse_size};
use kymo_record::{
    Coverage, Experiments, Filter, Options, Output, Pattern, Rules, Scope, Selection,
};
use kymo_store::Run;

use crate::output::say;
use crate::recording::DEFAULT_MAX_SIZE;

/// Each further run is recorded by a new process, which this flag tells where it stands.
const CONTINUE: &str = "continue-with";

/// Under its own name, clap takes it for one value.
type Speedups = Vec<u8>;

#[derive(clap::Args)]
pub struct Arguments {
    /// The run to write [default: PROGRAM.kymo, numbered if that exists]
    #[arg(short, long, value_name = "RUN")]
    output: Option<PathBuf>,
    /// Replace the run if it exists
    #[arg(long)]
    force: bool,
    /// Add to the experiments of the run, if it exists
    #[arg(long, requires = "output", conflicts_with = "force")]
    append: bool,
    /// Run the program this often, for as long as it succeeds
    #[arg(short = 'n', long, alias = "iterations", value_name = "N", default_value = "1", value_parser = clap::value_parser!(u32).range(1..))]
    repeat: u32,
    /// What an experiment speeds up
    #[arg(short, long, default_value = "function")]
    mode: Mode,
    /// The percentages to try. A range such as 10-30 goes in steps of 5
    #[arg(short, long, value_name = "PERCENT,...", default_value = "25,50,75,100", value_parser = parse_speedups)]
    speedups: Speedups,
    /// Count each call of a matching function as progress
    #[arg(long, value_name = "FUNCTION")]
    progress: Vec<Pattern>,
    /// Make each run one experiment, which needs no progress point
    #[arg(short, long, conflicts_with_all = ["progress", "delay", "duration"])]
    end_to_end: bool,
    /// Begin the experiments after this many seconds
    #[arg(long, value_name = "S", value_parser = parse_seconds)]
    delay: Option<u64>,
    /// End the experiments, but not the program, after this many seconds of them
    #[arg(long, value_name = "S", value_parser = parse_seconds)]
    duration: Option<u64>,
    /// Try the speed-ups in the order that this number gives [default: another in each run]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// What sends the signal
    #[arg(long, default_value = "auto")]
    backend: Backend,
    #[command(flatten)]
    scope: ScopeFlags,
    /// The run so far, and how many more there are to be.
    #[arg(long = CONTINUE, hide = true, num_args = 2, allow_hyphen_values = true)]
    continued: Vec<OsString>,
    /// The program and its arguments
    #[arg(
        value_name = "COMMAND",
        required = true,
        trailing_var_arg = true,
        help_heading = "Arguments"
    )]
    command: Vec<OsString>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "The code to try")]
struct ScopeFlags {
    /// Only in these binaries [default: the executable]
    #[arg(short = 'B', long, value_name = "REGEX")]
    binary_scope: Vec<Pattern>,
    /// Not in these binaries
    #[arg(long, value_name = "REGEX")]
    binary_exclude: Vec<Pattern>,
    /// Only in these source files, or at these FILE:LINE
    #[arg(short = 'S', long, value_name = "REGEX")]
    source_scope: Vec<Pattern>,
    /// Not in these
    #[arg(long, value_name = "REGEX")]
    source_exclude: Vec<Pattern>,
    /// Only in these functions
    #[arg(short = 'F', long, value_name = "REGEX")]
    function_scope: Vec<Pattern>,
    /// Not in these functions
    #[arg(long, value_name = "REGEX")]
    function_exclude: Vec<Pattern>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Mode {
    /// A function's own code
    #[value(alias = "func")]
    Function,
    /// One source line, which needs -g
    Line,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Backend {
    /// perf where it is allowed, and else timers
    #[value(alias = "perf")]
    Auto,
    /// CPU-time timers, which tick only as often as the kernel does
    Timer,
}

/// Zero is always tried, and is left out.
fn parse_speedups(list: &str) -> Result<Speedups, &'static str> {
    let percent = |text: &str| {
        text.trim()
            .trim_end_matches('%')
            .parse()
            .ok()
            .filter(|it: &u8| *it <= 100)
    };
    let range = |text: &str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Some(percent(first)?..=percent(last)?).filter(|it| !it.is_empty())
    };
    let ranges: Vec<_> = list
        .split(',')
        .map(range)
        .collect::<Option<_>>()
        .ok_or("write percentages from 0 to 100, such as 10,20-50")?;
    let all =
        std::collections::BTreeSet::from_iter(ranges.into_iter().flat_map(|it| it.step_by(5)));
    Ok(all.into_iter().filter(|it| *it > 0).collect())
}

impl Arguments {
    fn options(&self) -> anyhow::Result<Options> {
        let filter = |scope: &[Pattern], exclude: &[Pattern]| Filter {
            scope: scope.into(),
            exclude: exclude.into(),
        };
        let scope = Scope {
            by_line: self.mode == Mode::Line,
            binaries: filter(&self.scope.binary_scope, &self.scope.binary_exclude),
            sources: filter(&self.scope.source_scope, &self.scope.source_exclude),
            functions: filter(&self.scope.function_scope, &self.scope.function_exclude),
        };
        let appended = self
            .output
            .clone()
            .filter(|it| self.append && kymo_store::is_run(it));
        let earlier = self.continued.first().map(PathBuf::from).or(appended);
        let experiments = Experiments {
            scope,
            speedups: self.speedups.clone(),
            is_end_to_end: self.end_to_end,
            wants_timers: self.backend == Backend::Timer,
            delay: self.delay.unwrap_or(0),
            duration: self.duration,
            seed: self.seed,
            history: earlier
                .as_ref()
                .map(|it| Run::open(&[it]))
                .transpose()?
                .map(|it| Causal::of(&it))
                .unwrap_or_default(),
        };
        let counted = (!self.progress.is_empty()).then(|| Selection {
            functions: Rules {
                include: self.progress.clone(),
                ..Rules::default()
            },
            libraries: self.scope.binary_scope.clone(),
            coverage: Some(Coverage::Function),
            ..Selection::default()
        });
        self.output
            .as_deref()
            .map(kymo_record::check_keys)
            .transpose()
            .map_err(anyhow::Error::msg)?;
        Ok(Options {
            output: earlier
                .map(Output::Existing)
                .or(self.output.clone().map(Output::Named))
                .unwrap_or_default(),
            force: self.force,
            max_bytes: parse_size(DEFAULT_MAX_SIZE).map_err(anyhow::Error::msg)?,
            selection: counted,
            experiments: Some(experiments),
            ..Options::default()
        })
    }
}

/// Returns the exit status.
pub fn causal(arguments: Arguments) -> anyhow::Result<u8> {
    let (options, command) = (arguments.options()?, &arguments.command);
    let left = arguments
        .continued
        .get(1)
        .and_then(|it| it.to_str()?.parse().ok())
        .unwrap_or(arguments.repeat)
        .saturating_sub(1);
    let outcome = kymo_record::record(&options, &command[0], &command[1..])?;
    let status = super::run::status_of(&outcome);
    if left > 0 && status == 0 {
        outcome
            .warnings
            .iter()
            .for_each(|warning| say(format_args!("warning: {warning}")));
        let mut own = Vec::from_iter(std::env::args_os());
        let place = [
            format!("--{CONTINUE}").into(),
            outcome.destination.run().into(),
            left.to_string().into(),
        ];
        own.splice(2..if arguments.continued.is_empty() { 2 } else { 5 }, place);
        let error = kymo_record::run_unrecorded(std::env::current_exe()?.as_ref(), &own[1..]);
        say(format_args!(
            "warning: the other {left} run(s) are left out: {error}"
        ));
    } else if left > 0 {
        say(format_args!(
            "warning: the program failed, so the other {left} run(s) are left out"
        ));
    }
    crate::concluding::conclude(&outcome, &options, &[]);
    Ok(status)
}
