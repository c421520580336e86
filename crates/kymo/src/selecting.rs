//! The flags that choose functions, for `run`, `attach` and `instrument` alike.

use kymo_record::{
    Coverage, Floors, Label, Listing, Origin, Pattern, Rules, Selection, Status, Verdict,
};

use crate::output::{print, printable, say};

#[derive(clap::Args)]
#[group(id = "selection")]
#[command(next_help_heading = "Functions (any of these flags turns tracing on)")]
pub struct Flags {
    /// Trace the executable's functions: all, or those whose names match
    #[arg(long, value_name = "REGEX", num_args = 0..=1, require_equals = true)]
    functions: Option<Option<Pattern>>,
    /// Also trace the functions of shared libraries whose file names match
    #[arg(long, value_name = "REGEX")]
    libraries: Vec<Pattern>,
    /// Select these functions, whatever their size; alone, only these
    #[arg(long, value_name = "REGEX")]
    function_include: Vec<Pattern>,
    /// Never select these functions
    #[arg(long, value_name = "REGEX")]
    function_exclude: Vec<Pattern>,
    /// Select these functions and no others
    #[arg(long, value_name = "REGEX")]
    function_restrict: Vec<Pattern>,
    /// As --function-include, by binary or source file
    #[arg(long, value_name = "REGEX")]
    module_include: Vec<Pattern>,
    /// As --function-exclude, by binary or source file
    #[arg(long, value_name = "REGEX")]
    module_exclude: Vec<Pattern>,
    /// As --function-restrict, by binary or source file
    #[arg(long, value_name = "REGEX")]
    module_restrict: Vec<Pattern>,
    /// Select the functions that call a match directly; alone, only those
    #[arg(long, value_name = "REGEX")]
    caller_include: Vec<Pattern>,
    /// Leave out functions with fewer instructions
    #[arg(long, value_name = "N")]
    min_instructions: Option<u64>,
    /// Leave out functions with fewer bytes of code
    #[arg(long, value_name = "BYTES")]
    min_size: Option<u64>,
    /// For functions with a loop, in place of --min-instructions and --min-size
    #[arg(long, value_name = "N")]
    min_loop_instructions: Option<u64>,
    /// For functions with a loop, leave out those with fewer bytes of code
    #[arg(long, value_name = "BYTES")]
    min_loop_size: Option<u64>,
    /// Make regions of the outermost loops of selected functions
    #[arg(long)]
    loops: bool,
    /// Add the source file, the file and the line, or the result's type to the names of regions
    #[arg(long, value_name = "WHAT", value_delimiter = ',')]
    label: Vec<LabelFlag>,
    /// Count how often each selected function or basic block runs; it traces only with --functions
    #[arg(long, value_name = "LEVEL")]
    coverage: Option<CoverageFlag>,
    /// List every function with its verdict and the reason, and do nothing else
    #[arg(long)]
    pub simulate: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum LabelFlag {
    File,
    Line,
    Return,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum CoverageFlag {
    Function,
    Block,
}

impl Flags {
    /// `None` if no flag was given.
    pub fn into_selection(self) -> Option<Selection> {
        let (has_functions, simulate) = (self.functions.is_some(), self.simulate);
        let label = |it| match it {
            LabelFlag::File => Some(Label::File),
            LabelFlag::Line => Some(Label::Line),
            LabelFlag::Return => None,
        };
        let coverage = |it| match it {
            CoverageFlag::Function => Coverage::Function,
            CoverageFlag::Block => Coverage::Block,
        };
        let selection = Selection {
            traces_calls: self.coverage.is_none() || has_functions || self.loops,
            traces_loops: self.loops,
            pattern: self.functions.flatten(),
            libraries: self.libraries,
            functions: Rules {
                include: self.function_include,
                exclude: self.function_exclude,
                restrict: self.function_restrict,
            },
            modules: Rules {
                include: self.module_include,
                exclude: self.module_exclude,
                restrict: self.module_restrict,
            },
            callees: self.caller_include,
            triggers: Vec::new(),
            floors: Floors {
                instructions: self.min_instructions,
                bytes: self.min_size,
            },
            loop_floors: Floors {
                instructions: self.min_loop_instructions,
                bytes: self.min_loop_size,
            },
            coverage: self.coverage.map(coverage),
            labels_results: self.label.contains(&LabelFlag::Return),
            label: self.label.into_iter().filter_map(label).max(),
            ..Selection::default()
        };
        (has_functions || simulate || selection.to_json() != everything().to_json())
            .then_some(selection)
    }
}

/// What a bare `--functions` selects.
pub fn everything() -> Selection {
    Selection {
        traces_calls: true,
        ..Selection::default()
    }
}

pub fn simulate(origin: Origin, selection: &Selection) -> anyhow::Result<()> {
    let Listing {
        binaries,
        complaints,
    } = kymo_record::simulate(origin, selection)?;
    for (path, verdicts) in binaries {
        let path = printable(&path.to_string_lossy());
        match verdicts {
            Ok(verdicts) => {
                let selected = verdicts.iter().filter(|it| it.choice.is_ok()).count();
                let heading = line(
                    ["verdict", "address", "bytes", "instructions"],
                    "function: reason",
                );
                let rows = String::from_iter(verdicts.iter().map(row));
                print(&format!(
                    "{path}: {selected} of {} selected\n{heading}{rows}",
                    verdicts.len()
                ))?;
            }
            Err(refusal) => say(format_args!(
                "warning: the functions of {path} cannot be traced: {refusal}"
            )),
        }
    }
    complaints
        .iter()
        .for_each(|complaint| say(format_args!("warning: {complaint}")));
    Ok(())
}

fn row(it: &Verdict) -> String {
    let (Ok(why) | Err(why)) = it.choice;
    let (verdict, reason) = match &it.status {
        None => ("excluded", why.into()),
        Some(Status::Exact) => ("exact", why.into()),
        Some(Status::Estimated(doubt)) => ("estimated", format!("{why}, but {doubt}")),
        Some(Status::Skipped(doubt)) => ("skipped", format!("{why}, but {doubt}")),
    };
    let [bytes, instructions] = it
        .bytes_and_instructions
        .map(|it| it.map(|it| it.to_string()))
        .unwrap_or_default();
    line(
        [
            verdict,
            &format!("{:#x}", it.address),
            &bytes,
            &instructions,
        ],
        &format!("{}: {reason}", printable(&it.name)),
    )
}

fn line([verdict, address, bytes, instructions]: [&str; 4], rest: &str) -> String {
    format!("{verdict:<9} {address:>10} {bytes:>7} {instructions:>12}  {rest}\n")
}
