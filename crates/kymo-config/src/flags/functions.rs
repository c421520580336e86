//! The flags that choose the native functions to trace, for `run`, `attach` and `instrument` alike.
//!
//! They become a [`Selection`], which `kymo-patch` applies to each binary. The comments on the
//! fields are the help text.

use kymo_patch::{Coverage, Label, MinSize, NameRules, Pattern, Selection};

/// The flags that choose functions.
#[derive(clap::Args)]
#[group(id = "selection")]
#[command(next_help_heading = "Functions (any of these flags turns tracing on)")]
pub struct FunctionFlags {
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
    simulate: bool,
}

/// A value of `--label`.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum LabelFlag {
    File,
    Line,
    Return,
}

/// A value of `--coverage`.
#[derive(Clone, Copy, clap::ValueEnum)]
enum CoverageFlag {
    Function,
    Block,
}

/// The selection of a bare `--functions`: all of the executable's functions.
pub fn all_functions() -> Selection {
    Selection {
        traces_calls: true,
        ..Selection::default()
    }
}

impl FunctionFlags {
    /// Whether `--simulate` asks only for a list of the selected functions.
    pub fn simulates(&self) -> bool {
        self.simulate
    }

    /// The functions that the flags choose, or `None` if no flag was given.
    pub fn into_selection(self) -> Option<Selection> {
        let has_functions_flag = self.functions.is_some();
        // A line's label names the file too.
        let label = if self.label.contains(&LabelFlag::Line) {
            Some(Label::Line)
        } else if self.label.contains(&LabelFlag::File) {
            Some(Label::File)
        } else {
            None
        };
        let coverage = self.coverage.map(|level| match level {
            CoverageFlag::Function => Coverage::Function,
            CoverageFlag::Block => Coverage::Block,
        });
        let selection = Selection {
            traces_calls: self.coverage.is_none() || has_functions_flag || self.loops,
            traces_loops: self.loops,
            pattern: self.functions.flatten(),
            libraries: self.libraries,
            functions: NameRules {
                include: self.function_include,
                exclude: self.function_exclude,
                restrict: self.function_restrict,
            },
            modules: NameRules {
                include: self.module_include,
                exclude: self.module_exclude,
                restrict: self.module_restrict,
            },
            callees: self.caller_include,
            triggers: Vec::new(),
            min_size: MinSize {
                instructions: self.min_instructions,
                bytes: self.min_size,
            },
            min_size_with_loop: MinSize {
                instructions: self.min_loop_instructions,
                bytes: self.min_loop_size,
            },
            coverage,
            labels_results: self.label.contains(&LabelFlag::Return),
            label,
            ..Selection::default()
        };
        // Any other flag leaves a trace in the selection. Patterns can be compared only as text.
        let has_other_flag = selection.to_json() != all_functions().to_json();
        (has_functions_flag || self.simulate || has_other_flag).then_some(selection)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::flags::translated::parse_flags;

    fn selection(line: &str) -> Option<Selection> {
        let flags: FunctionFlags = parse_flags(line.split_whitespace()).unwrap();
        flags.into_selection()
    }

    #[test]
    fn any_one_flag_turns_tracing_on() {
        assert!(selection("").is_none());
        for line in [
            "--functions",
            "--simulate",
            "--min-size 0",
            "--module-exclude x",
            "--label return",
        ] {
            assert!(selection(line).unwrap().traces_calls, "{line}");
        }
    }

    #[test]
    fn coverage_traces_calls_only_with_functions_or_loops() {
        let traces = |line| selection(line).unwrap().traces_calls;
        assert!(!traces("--coverage function --function-include main"));
        assert!(traces("--coverage function --functions"));
        assert!(traces("--coverage function --loops"));
    }

    #[test]
    fn the_label_of_a_line_wins_over_that_of_a_file() {
        let labelled = selection("--label line,return,file").unwrap();
        assert!(matches!(labelled.label, Some(Label::Line)));
        assert!(labelled.labels_results);
    }
}
