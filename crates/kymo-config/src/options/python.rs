//! Which of Python's calls are traced, as `--python` and its related flags say.

use kymo_patch::Pattern;

/// The files of Kymo's own Python packages, whose functions only pass regions on.
const OWN_FILES: [&str; 3] = [
    "/kymo/__init__.py",
    "/rocprofsys/profiler.py",
    "/rocprofsys/user.py",
];

/// The Python functions to trace, and what is recorded of their calls.
#[derive(Clone, Default)]
pub struct PythonChoice {
    /// A function's qualified name must match one of these patterns, unless there are none.
    pub functions: Vec<Pattern>,
    /// A function's qualified name must match none of these patterns.
    pub excluded_functions: Vec<Pattern>,
    /// A function's file must match one of these patterns, unless there are none.
    pub modules: Vec<Pattern>,
    /// A function's file must match none of these patterns.
    pub excluded_modules: Vec<Pattern>,
    /// The functions that open recording windows. They are traced whatever the other lists say.
    pub triggers: Vec<Pattern>,
    /// Whether calls of functions that are written in C are traced too.
    pub has_builtins: bool,
    /// Whether the arguments of each call are recorded.
    pub has_arguments: bool,
}

impl PythonChoice {
    /// Whether the lists, leaving triggers aside, choose the function `name` of the file `path`.
    pub fn includes(&self, name: &str, path: &str) -> bool {
        let by_name = |pattern: &Pattern| pattern.matches_function(name);
        let by_path = |pattern: &Pattern| pattern.matches_file(path);
        let is_wanted = (self.functions.is_empty() || self.functions.iter().any(by_name))
            && (self.modules.is_empty() || self.modules.iter().any(by_path));
        is_wanted
            && !self.excluded_functions.iter().any(by_name)
            && !self.excluded_modules.iter().any(by_path)
            && !OWN_FILES.iter().any(|file| path.ends_with(file))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_must_match_both_its_name_and_its_file() {
        let choice = PythonChoice {
            functions: vec!["forward".parse().unwrap()],
            modules: vec!["model".parse().unwrap()],
            ..PythonChoice::default()
        };
        assert!(choice.includes("Net.forward", "/src/model.py"));
        assert!(!choice.includes("Net.forward", "/src/data.py"));
        assert!(!choice.includes("Net.step", "/src/model.py"));
    }

    #[test]
    fn kymos_own_package_is_never_traced() {
        let everything = PythonChoice::default();
        assert!(everything.includes("region", "/site/other/__init__.py"));
        assert!(!everything.includes("region", "/site/kymo/__init__.py"));
    }
}
