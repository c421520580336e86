//! The flags that choose the Python calls to trace. The comments on the fields are the help text.

use kymo_patch::Pattern;

use crate::options::python::PythonChoice;

/// The flags about Python.
#[derive(clap::Args)]
#[group(id = "python_flags")]
#[command(next_help_heading = "Python (any --python flag turns tracing on)")]
pub(crate) struct PythonFlags {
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

impl PythonFlags {
    /// The calls to trace, or `None` if no flag asks for tracing. `triggers` are the functions that
    /// open recording windows.
    pub fn choice(&self, triggers: &[Pattern]) -> Option<PythonChoice> {
        let is_asked_for = self.python.is_some()
            || self.python_c_calls
            || self.python_arguments
            || !self.python_exclude.is_empty()
            || !self.python_modules.is_empty()
            || !self.python_exclude_modules.is_empty();
        if !is_asked_for {
            return None;
        }
        Some(PythonChoice {
            functions: Vec::from_iter(self.python.clone().flatten()),
            excluded_functions: self.python_exclude.clone(),
            modules: self.python_modules.clone(),
            excluded_modules: self.python_exclude_modules.clone(),
            triggers: triggers.into(),
            has_builtins: self.python_c_calls,
            has_arguments: self.python_arguments,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::flags::translated::parse_flags;

    #[test]
    fn only_the_flags_that_begin_with_python_turn_tracing_on() {
        let traces = |flag| {
            parse_flags::<PythonFlags>([flag])
                .unwrap()
                .choice(&[])
                .is_some()
        };
        assert!(traces("--python-c-calls") && traces("--python-exclude-modules=x"));
        assert!(!traces("--torch") && !traces("--native-stacks"));
    }
}
