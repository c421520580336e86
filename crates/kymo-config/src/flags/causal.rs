//! The flags of `kymo causal`, and how they become the [`Options`] of a recording.
//!
//! A causal run is a series of experiments, each of which makes some code seem faster and measures
//! what the program gains. The comments on the fields are the help text.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use kymo_analysis::CausalResults;
use kymo_input::range_list::RangeSyntax;
use kymo_patch::{Coverage, NameRules, Pattern, Selection};
use kymo_store::Run;

use crate::options::experiments::{Experiments, Filter, Scope};
use crate::options::output::Output;
use crate::options::path_keys::check_keys;
use crate::options::recording::{DEFAULT_MAX_BYTES, Options};
use crate::values::parse_seconds;

/// A process records only once, so each further run of `--repeat` gets a new one. This hidden flag
/// tells it which run to add to, and how many runs are left.
const CONTINUE_FLAG: &str = "continue-with";
/// The step in which a range of speed-ups is tried, in percent.
const SPEEDUP_STEP: usize = 5;

/// A list of percentages. Under a name of its own, clap takes it for one value and not for a
/// repeated flag.
type Speedups = Vec<u8>;

/// The flags and the command of `kymo causal`.
#[derive(clap::Args)]
pub struct CausalFlags {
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
    /// The stored run that a later process of `--repeat` adds to, and how often the program has yet
    /// to run.
    #[arg(long = CONTINUE_FLAG, hide = true, num_args = 2, allow_hyphen_values = true)]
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

/// The flags that limit which code the experiments try.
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

/// A value of `--mode`.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Mode {
    /// A function's own code
    #[value(alias = "func")]
    Function,
    /// One source line, which needs -g
    Line,
}

/// A value of `--backend`.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Backend {
    /// perf where it is allowed, and else timers
    #[value(alias = "perf")]
    Auto,
    /// CPU-time timers, which tick only as often as the kernel does
    Timer,
}

impl CausalFlags {
    /// The program and its arguments. There is at least one word.
    pub fn command(&self) -> &[OsString] {
        &self.command
    }

    /// How many runs of the program are to follow the one that this process records.
    pub fn later_runs(&self) -> u32 {
        let passed_on = self.continued.get(1);
        let left = passed_on.and_then(|count| count.to_str()?.parse().ok());
        left.unwrap_or(self.repeat).saturating_sub(1)
    }

    /// The arguments for the process that records the next of [`Self::later_runs`] into `run`.
    /// `own` are those of this process, from `causal` on.
    pub fn arguments_of_next(&self, own: &[OsString], run: &Path) -> Vec<OsString> {
        let mut next = vec![
            own[0].clone(),
            format!("--{CONTINUE_FLAG}").into(),
            run.into(),
            self.later_runs().to_string().into(),
        ];
        let first_kept = if self.continued.is_empty() {
            1
        } else {
            next.len()
        };
        next.extend(own.iter().skip(first_kept).cloned());
        next
    }

    /// The options for one run. If that adds to an earlier one, its results are read here.
    pub fn options(&self) -> anyhow::Result<Options> {
        let earlier_run = self.earlier_run();
        let history = match &earlier_run {
            Some(path) => CausalResults::of(&Run::open(&[path])?),
            None => CausalResults::default(),
        };
        if let Some(path) = &self.output {
            check_keys(path).map_err(anyhow::Error::msg)?;
        }
        let output = match (earlier_run, &self.output) {
            (Some(run), _) => Output::Existing(run),
            (None, Some(path)) => Output::Named(path.clone()),
            (None, None) => Output::AfterProgram,
        };
        let experiments = Experiments {
            scope: self.scope(),
            speedups: self.speedups.clone(),
            is_end_to_end: self.end_to_end,
            wants_timers: self.backend == Backend::Timer,
            delay: self.delay.unwrap_or(0),
            duration: self.duration,
            seed: self.seed,
            history,
        };
        Ok(Options {
            output,
            force: self.force,
            max_bytes: DEFAULT_MAX_BYTES,
            selection: self.progress_functions(),
            experiments: Some(experiments),
            ..Options::default()
        })
    }

    /// The existing run that this one's experiments are added to, if any.
    fn earlier_run(&self) -> Option<PathBuf> {
        if let Some(run) = self.continued.first() {
            return Some(run.into());
        }
        let output = self.output.as_ref()?;
        (self.append && kymo_store::is_run(output)).then(|| output.clone())
    }

    fn scope(&self) -> Scope {
        let flags = &self.scope;
        let filter = |scope: &[Pattern], exclude: &[Pattern]| Filter {
            scope: scope.into(),
            exclude: exclude.into(),
        };
        Scope {
            by_line: self.mode == Mode::Line,
            binaries: filter(&flags.binary_scope, &flags.binary_exclude),
            sources: filter(&flags.source_scope, &flags.source_exclude),
            functions: filter(&flags.function_scope, &flags.function_exclude),
        }
    }

    /// The functions of `--progress`, whose calls are counted with the counters of `--coverage`.
    fn progress_functions(&self) -> Option<Selection> {
        if self.progress.is_empty() {
            return None;
        }
        Some(Selection {
            functions: NameRules {
                include: self.progress.clone(),
                ..NameRules::default()
            },
            libraries: self.scope.binary_scope.clone(),
            coverage: Some(Coverage::Function),
            ..Selection::default()
        })
    }
}

/// Reads percentages such as `10,20-50`, in rising order. Zero is always tried, and is left out.
fn parse_speedups(list: &str) -> Result<Speedups, &'static str> {
    let Ok(ranges) = RangeSyntax::between(0, 100).with_unit('%').parse_list(list) else {
        return Err("write percentages from 0 to 100, such as 10,20-50");
    };
    let mut speedups = BTreeSet::new();
    for range in ranges {
        speedups.extend(range.step_by(SPEEDUP_STEP));
    }
    speedups.remove(&0);
    Ok(speedups.into_iter().collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::flags::translated::parse_flags;

    /// The arguments that a process with the arguments `line` gives the next one.
    fn next(line: &str) -> String {
        let own = Vec::from_iter(line.split(' ').map(OsString::from));
        let flags: CausalFlags = parse_flags(&own[1..]).unwrap();
        let next = flags.arguments_of_next(&own, "app.kymo".as_ref());
        next.join(" ".as_ref() as &std::ffi::OsStr)
            .into_string()
            .unwrap()
    }

    #[test]
    fn ranges_of_speedups_go_in_steps_of_five_without_zero() {
        assert_eq!(parse_speedups("50%, 0-12,10"), Ok(vec![5, 10, 50]));
        for list in ["101", "30-20", "10,", "-5"] {
            assert!(parse_speedups(list).is_err(), "{list}");
        }
    }

    #[test]
    fn each_repeat_tells_the_next_how_many_are_left() {
        let second = next("causal -n 3 app");
        assert_eq!(second, "causal --continue-with app.kymo 2 -n 3 app");
        assert_eq!(next(&second), "causal --continue-with app.kymo 1 -n 3 app");
    }

    #[test]
    fn progress_functions_are_counted_and_not_traced() {
        let flags: CausalFlags = parse_flags(["--progress=step", "app"]).unwrap();
        let selection = flags.options().unwrap().selection.unwrap();
        assert!(matches!(selection.coverage, Some(Coverage::Function)));
        assert!(!selection.traces_calls);
    }
}
