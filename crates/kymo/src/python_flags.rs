//! The flags about Python.

use kymo_record::{Pattern, PythonChoice};

#[derive(clap::Args)]
#[group(id = "python_flags")]
#[command(next_help_heading = "Python (any --python flag turns tracing on)")]
pub struct Flags {
    /// Trace Python's calls: all, or those whose qualified names match
    #[arg(long, value_name = "REGEX", num_args = 0..=1, require_equals = true)]
    python: Option<Option<Pattern>>,
    /// Never trace these functions
    #[arg(long, value_name = "REGEX")]
    python_exclude: Vec<Pattern>,
    /// Trace only the functions in these files
    #[arg(long, value_name = "REGEX")]
    python_modules: Vec<Pattern>,
    /// Never trace those in these files
    #[arg(long, value_name = "REGEX")]
    python_exclude_modules: Vec<Pattern>,
    /// Also trace Python's calls of functions that are written in C
    #[arg(long)]
    python_c_calls: bool,
    /// Record the arguments of each call: numbers, strings, and the types of others
    #[arg(long)]
    python_arguments: bool,
    /// Record PyTorch's operators and modules. --python does so too
    #[arg(long)]
    pub torch: bool,
    /// Show the interpreter's own frames in stacks, in place of Python's
    #[arg(long)]
    pub native_stacks: bool,
}

impl Flags {
    /// `None` if no flag asks for tracing.
    pub fn into_choice(self, triggers: &[Pattern]) -> Option<PythonChoice> {
        let lists = [
            &self.python_exclude,
            &self.python_modules,
            &self.python_exclude_modules,
        ];
        let is_asked = self.python.is_some()
            || self.python_c_calls
            || self.python_arguments
            || lists.iter().any(|it| !it.is_empty());
        is_asked.then(|| PythonChoice {
            functions: Vec::from_iter(self.python.flatten()),
            excluded_functions: self.python_exclude,
            modules: self.python_modules,
            excluded_modules: self.python_exclude_modules,
            triggers: triggers.into(),
            has_builtins: self.python_c_calls,
            has_arguments: self.python_arguments,
        })
    }
}
