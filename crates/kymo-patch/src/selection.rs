//! The user's choice of which functions get probes, and which probes.
//!
//! Instrumenting a file, launching and attaching all use it. Instrumented files hold a
//! [`Selection`] as JSON, so the serialised names of its fields never change.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::names::file_name;
use crate::pattern::Pattern;

/// The rules that select functions.
///
/// They decide in this order: triggers, exclusions, restrictions, inclusions, and then the pattern
/// and the minimum sizes.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Selection {
    /// What a function's name must match, unless a rule decides first (`--functions`).
    pub pattern: Option<Pattern>,
    /// The shared libraries to look in, beside the executable.
    pub libraries: Vec<Pattern>,
    /// The rules for the demangled names of functions.
    pub functions: NameRules,
    /// The rules for the path of a function's binary and of its source file.
    pub modules: NameRules,
    /// Functions that call one of these directly are included (`--caller-include`).
    pub callees: Vec<Pattern>,
    /// Functions whose calls switch recording on. No rule rejects them.
    pub triggers: Vec<Pattern>,
    /// The minimum size of a function.
    #[serde(rename = "floors")]
    pub min_size: MinSize,
    /// The minimum size of a function that has a loop, if that is to differ.
    #[serde(rename = "loop_floors")]
    pub min_size_with_loop: MinSize,
    /// Whether calls are recorded, each with its start and end.
    pub traces_calls: bool,
    /// Whether outermost loops are recorded too.
    pub traces_loops: bool,
    /// What is counted for coverage.
    pub coverage: Option<Coverage>,
    /// What is appended to the recorded names.
    pub label: Option<Label>,
    /// Whether the recorded names begin with the type of the function's result.
    pub labels_results: bool,
    /// What `rocprof-sys-instrument` has stored for `rocprof-sys-run`. It selects nothing.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub stored_settings: BTreeMap<String, String>,
}

/// The patterns for one kind of name.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct NameRules {
    /// A match is selected whatever its size.
    pub include: Vec<Pattern>,
    /// A match is never selected.
    pub exclude: Vec<Pattern>,
    /// If there are any of these, exactly their matches are selected.
    pub restrict: Vec<Pattern>,
}

/// How large a function must be to be selected.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[allow(missing_docs)]
pub struct MinSize {
    pub instructions: Option<u64>,
    pub bytes: Option<u64>,
}

/// What gets a counter for coverage.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Coverage {
    /// The entry of each function.
    Function,
    /// Each basic block too.
    Block,
}

/// What is appended to a function's name.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Label {
    /// `NAME [FILE]`.
    File,
    /// `NAME [FILE:LINE]`.
    Line,
}

/// Why a function is selected (`Ok`), or why it is not (`Err`).
pub type Choice = Result<&'static str, &'static str>;

/// What a function's names say about it, before its code is decoded.
#[derive(Clone, Copy)]
pub enum NameVerdict {
    Settled(Choice),
    /// The choice holds unless the function's size or its calls decide otherwise.
    Provisional(Choice),
}

/// What the rules need to know of a function's code. Each fact is found only if it is asked for.
pub trait CodeFacts {
    fn instructions(&self) -> u64;
    fn bytes(&self) -> u64;
    fn has_loop(&self) -> bool;
    /// Whether the function calls one that [`Selection::callees`] matches.
    fn calls_selected_callee(&self) -> bool;
}

/// How one function fares under a set of [`NameRules`].
struct RuleMatches {
    is_included: bool,
    is_excluded: bool,
    is_outside_restriction: bool,
}

impl NameRules {
    fn is_empty(&self) -> bool {
        self.patterns().next().is_none()
    }

    fn patterns(&self) -> impl Iterator<Item = &Pattern> {
        let lists = [&self.include, &self.exclude, &self.restrict];
        lists.into_iter().flatten()
    }

    fn apply(&self, matches: impl Fn(&Pattern) -> bool) -> RuleMatches {
        RuleMatches {
            is_included: any_matches(&self.include, &matches),
            is_excluded: any_matches(&self.exclude, &matches),
            is_outside_restriction: !self.restrict.is_empty()
                && !any_matches(&self.restrict, &matches),
        }
    }
}

/// Whether any of `patterns` matches. All are tried, so that each learns whether it has a match.
pub fn any_matches(patterns: &[Pattern], matches: impl Fn(&Pattern) -> bool) -> bool {
    let mut has_match = false;
    for pattern in patterns {
        has_match |= matches(pattern);
    }
    has_match
}

impl Selection {
    /// Whether to look for functions in the shared library at `path`.
    pub fn covers_library(&self, path: &str) -> bool {
        let matches = |pattern: &Pattern| pattern.matches_file(path);
        let is_listed = any_matches(&self.libraries, matches);
        let is_included = any_matches(&self.modules.include, matches);
        let is_restricted_to = any_matches(&self.modules.restrict, matches);
        is_listed || is_included || is_restricted_to
    }

    /// The selection as one line of JSON.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("its keys are strings")
    }

    pub(crate) fn needs_source_files(&self) -> bool {
        !self.modules.is_empty()
    }

    /// Judges a function by its name and by its `files`: its binary and its source file.
    /// `demangled_name` is called only if some pattern may match the mangled `symbol`.
    pub(crate) fn judge_name(
        &self,
        symbol: Option<&str>,
        demangled_name: impl FnOnce() -> String,
        files: &[&str],
    ) -> NameVerdict {
        let mut name_patterns = self
            .functions
            .patterns()
            .chain(&self.triggers)
            .chain(&self.pattern);
        let may_match =
            |pattern: &Pattern| symbol.is_none_or(|name| pattern.may_match_symbol(name));
        let name = match name_patterns.any(may_match) {
            true => demangled_name(),
            false => String::new(),
        };
        // Every pattern is tried before any decides, so that none is reported as matching nothing.
        let matches = |pattern: &Pattern| pattern.matches_function(&name);
        let function = self.functions.apply(matches);
        let module = self
            .modules
            .apply(|pattern| files.iter().any(|file| pattern.matches_file(file)));
        let fits_pattern = self.pattern.as_ref().map(matches);
        if any_matches(&self.triggers, matches) {
            return NameVerdict::Settled(Ok("it opens a window"));
        }
        if let Some(choice) = self.choice_by_rules(&function, &module) {
            return NameVerdict::Settled(choice);
        }
        let choice = match fits_pattern {
            Some(true) => Ok("it matches --functions"),
            Some(false) => Err("it does not match --functions"),
            None if self.has_min_size() => Ok("it is large enough"),
            None if self.has_inclusions() => Err("no rule includes it"),
            None => Ok("no rule leaves it out"),
        };
        if choice.is_err() && self.callees.is_empty() {
            NameVerdict::Settled(choice)
        } else {
            NameVerdict::Provisional(choice)
        }
    }

    fn choice_by_rules(&self, function: &RuleMatches, module: &RuleMatches) -> Option<Choice> {
        let choice = if module.is_excluded {
            Err("it matches --module-exclude")
        } else if function.is_excluded {
            Err("it matches --function-exclude")
        } else if module.is_outside_restriction {
            Err("it does not match --module-restrict")
        } else if function.is_outside_restriction {
            Err("it does not match --function-restrict")
        } else if !self.functions.restrict.is_empty() || !self.modules.restrict.is_empty() {
            Ok("it matches the restrictions")
        } else if module.is_included {
            Ok("it matches --module-include")
        } else if function.is_included {
            Ok("it matches --function-include")
        } else {
            return None;
        };
        Some(choice)
    }

    fn has_min_size(&self) -> bool {
        self.min_size != MinSize::default() || self.min_size_with_loop != MinSize::default()
    }

    fn has_inclusions(&self) -> bool {
        !self.functions.include.is_empty()
            || !self.modules.include.is_empty()
            || !self.callees.is_empty()
    }

    /// Settles a `provisional` choice by the function's code.
    pub(crate) fn judge_code(&self, provisional: Choice, facts: &impl CodeFacts) -> Choice {
        if !self.callees.is_empty() && facts.calls_selected_callee() {
            return Ok("it calls a match of --caller-include");
        }
        let reason = provisional?;
        let min = if self.min_size_with_loop != MinSize::default() && facts.has_loop() {
            self.min_size_with_loop
        } else {
            self.min_size
        };
        if min
            .instructions
            .is_some_and(|min| facts.instructions() < min)
        {
            return Err("it has too few instructions");
        }
        if min.bytes.is_some_and(|min| facts.bytes() < min) {
            return Err("it has too few bytes");
        }
        Ok(reason)
    }

    /// Returns a warning for each pattern that has matched nothing. It suggests the nearest names
    /// among the `functions` and the `files` that the patterns were tried on.
    pub fn unmatched_patterns<F: Iterator<Item = String>>(
        &self,
        functions: impl Fn() -> F,
        files: &[String],
    ) -> Vec<String> {
        let flags = [
            ("--functions", self.pattern.as_slice(), Sought::Function),
            (
                "--function-include",
                &self.functions.include,
                Sought::Function,
            ),
            (
                "--function-restrict",
                &self.functions.restrict,
                Sought::Function,
            ),
            ("--caller-include", &self.callees, Sought::Function),
            ("the region", &self.triggers, Sought::Function),
            ("--libraries", &self.libraries, Sought::Library),
            ("--module-include", &self.modules.include, Sought::Module),
            ("--module-restrict", &self.modules.restrict, Sought::Module),
        ];
        let mut warnings = Vec::new();
        for (flag, patterns, sought) in flags {
            for pattern in patterns.iter().filter(|pattern| !pattern.has_matched()) {
                let nearest = match sought {
                    Sought::Function => pattern.nearest(functions()),
                    _ => pattern.nearest(files.iter().map(|path| file_name(path).into())),
                };
                let mut warning = format!("{flag} '{pattern}' matches no {}.", sought.noun());
                if !nearest.is_empty() {
                    warning += &format!(" The nearest: {}.", nearest.join(", "));
                }
                warnings.push(format!("{warning} {}", sought.advice()));
            }
        }
        warnings
    }
}

/// What the patterns of a flag are matched against.
#[derive(Clone, Copy)]
enum Sought {
    Function,
    Library,
    Module,
}

impl Sought {
    fn noun(self) -> &'static str {
        match self {
            Self::Function => "function",
            Self::Library => "library",
            Self::Module => "binary or source file",
        }
    }

    fn advice(self) -> &'static str {
        match self {
            Self::Function => {
                "--simulate lists all; an inlined one has no code, and a library's need --libraries"
            }
            Self::Library => "`ldd` lists those that load at start",
            Self::Module => "Source files are known only in a build with -g",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Choice, CodeFacts, NameVerdict, Selection};

    /// Stands in for a decoded function of 10 instructions and 40 bytes.
    #[derive(Default)]
    struct FixedFacts {
        has_loop: bool,
        calls_selected_callee: bool,
    }

    impl CodeFacts for FixedFacts {
        fn instructions(&self) -> u64 {
            10
        }

        fn bytes(&self) -> u64 {
            40
        }

        fn has_loop(&self) -> bool {
            self.has_loop
        }

        fn calls_selected_callee(&self) -> bool {
            self.calls_selected_callee
        }
    }

    fn parse(json: &str) -> Selection {
        serde_json::from_str(json).unwrap()
    }

    /// Judges the function `solve`, which is in `mesh.c` of the program `app`.
    fn judge_with(selection: &Selection, facts: FixedFacts) -> Choice {
        let files = ["/bin/app", "/src/mesh.c"];
        match selection.judge_name(Some("solve"), || "solve".into(), &files) {
            NameVerdict::Settled(choice) => choice,
            NameVerdict::Provisional(choice) => selection.judge_code(choice, &facts),
        }
    }

    fn judge(json: &str) -> Choice {
        judge_with(&parse(json), FixedFacts::default())
    }

    #[test]
    fn everything_is_selected_until_something_else_is_included() {
        assert_eq!(judge("{}"), Ok("no rule leaves it out"));
        let other = r#"{"functions": {"include": ["other"]}}"#;
        assert_eq!(judge(other), Err("no rule includes it"));
    }

    #[test]
    fn exclusion_beats_restriction_which_beats_inclusion() {
        let both = r#"{"functions": {"restrict": ["solve"]}, "modules": {"exclude": ["mesh"]}}"#;
        assert_eq!(judge(both), Err("it matches --module-exclude"));
        let both = r#"{"functions": {"include": ["solve"], "restrict": ["other"]}}"#;
        assert_eq!(judge(both), Err("it does not match --function-restrict"));
    }

    #[test]
    fn a_trigger_is_selected_even_if_it_is_excluded() {
        let both = r#"{"triggers": ["solve"], "functions": {"exclude": ["."]}}"#;
        assert_eq!(judge(both), Ok("it opens a window"));
    }

    #[test]
    fn the_minimum_size_applies_to_the_pattern_but_not_to_inclusions() {
        let pattern = r#"{"pattern": "solve", "floors": {"bytes": 41}}"#;
        assert_eq!(judge(pattern), Err("it has too few bytes"));
        let included = r#"{"modules": {"include": ["^app$"]}, "floors": {"bytes": 41}}"#;
        assert_eq!(judge(included), Ok("it matches --module-include"));
    }

    #[test]
    fn a_function_with_a_loop_has_its_own_minimum() {
        let selection =
            parse(r#"{"floors": {"instructions": 11}, "loop_floors": {"instructions": 10}}"#);
        let looping = FixedFacts {
            has_loop: true,
            ..FixedFacts::default()
        };
        assert_eq!(judge_with(&selection, looping), Ok("it is large enough"));
        let straight = judge_with(&selection, FixedFacts::default());
        assert_eq!(straight, Err("it has too few instructions"));
    }

    #[test]
    fn a_caller_is_included_though_the_pattern_rejects_it() {
        let selection = parse(r#"{"pattern": "other", "callees": ["MPI_"]}"#);
        let caller = FixedFacts {
            calls_selected_callee: true,
            ..FixedFacts::default()
        };
        let choice = judge_with(&selection, caller);
        assert_eq!(choice, Ok("it calls a match of --caller-include"));
    }

    #[test]
    fn only_patterns_without_any_match_are_reported() {
        let selection = parse(
            r#"{"pattern": "slove", "libraries": ["blas"],
                "functions": {"exclude": ["solve", "absent"], "include": ["so", "ve"]}}"#,
        );
        assert!(judge_with(&selection, FixedFacts::default()).is_err());
        let warnings = selection.unmatched_patterns(|| ["solve".to_owned()].into_iter(), &[]);
        insta::assert_snapshot!(warnings.join("\n"), @"
        --functions 'slove' matches no function. The nearest: solve. --simulate lists all; an inlined one has no code, and a library's need --libraries
        --libraries 'blas' matches no library. `ldd` lists those that load at start
        ");
    }

    #[test]
    fn a_library_is_covered_only_if_a_rule_asks_for_it() {
        let selection = parse(r#"{"modules": {"restrict": ["libm"], "exclude": ["libz"]}}"#);
        assert!(selection.covers_library("/lib/libm.so.6"));
        assert!(!selection.covers_library("/lib/libz.so.1"));
    }

    #[test]
    fn the_json_of_instrumented_files_keeps_its_names() {
        let json = r#"{"pattern":"a","libraries":["b"],"functions":{"include":["c"],"exclude":[],"restrict":[]},"modules":{"include":[],"exclude":["d"],"restrict":["e"]},"callees":["f"],"triggers":["g"],"floors":{"instructions":1,"bytes":null},"loop_floors":{"instructions":null,"bytes":2},"traces_calls":true,"traces_loops":true,"coverage":"block","label":"line","labels_results":true,"stored_settings":{"h":"i"}}"#;
        assert_eq!(parse(json).to_json(), json);
    }
}
