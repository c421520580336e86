//! Which functions get probes, and which probes. Rewriting, launching and attaching all use it.
//!
//! Rewritten files hold a [`Selection`] as JSON, so its field names never change.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Pattern;

/// The rules, in the order in which they decide: exclude, restrict, include, and then the pattern
/// and the floors.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Selection {
    /// What a function's name must match, unless a rule decides first.
    pub pattern: Option<Pattern>,
    /// The shared libraries to look in, beside the executable.
    pub libraries: Vec<Pattern>,
    /// For demangled names.
    pub functions: Rules,
    /// For a function's binary and its source file.
    pub modules: Rules,
    /// Functions that call one of these directly are included.
    pub callees: Vec<Pattern>,
    /// Functions that open windows. No rule rejects them.
    pub triggers: Vec<Pattern>,
    /// The least size of a function.
    pub floors: Floors,
    /// What replaces `floors` for a function that has a loop.
    pub loop_floors: Floors,
    /// Whether calls become regions.
    pub traces_calls: bool,
    /// Whether outermost loops become regions too.
    pub traces_loops: bool,
    /// What is counted for coverage.
    pub coverage: Option<Coverage>,
    /// What is added to the names of regions.
    pub label: Option<Label>,
    /// Whether they begin with the type of the result.
    pub labels_results: bool,
    /// What `rocprof-sys-instrument` has stored for `rocprof-sys-run`. It selects nothing.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub stored_settings: BTreeMap<String, String>,
}

/// Patterns for one kind of name.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
#[allow(missing_docs)]
pub struct Rules {
    pub include: Vec<Pattern>,
    pub exclude: Vec<Pattern>,
    pub restrict: Vec<Pattern>,
}

/// Least sizes.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[allow(missing_docs)]
pub struct Floors {
    pub instructions: Option<u64>,
    pub bytes: Option<u64>,
}

/// What a point of coverage is.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Coverage {
    Function,
    Block,
}

/// `NAME [FILE]` or `NAME [FILE:LINE]`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Label {
    File,
    Line,
}

/// Why a function is selected, or why it is not.
pub type Choice = Result<&'static str, &'static str>;

/// What names alone can settle.
#[derive(Clone, Copy)]
pub enum ByName {
    Settled(Choice),
    /// What holds unless its code decides otherwise.
    Open(Choice),
}

/// What the rules need to know of a function's code. Each fact is found only if it is asked for.
pub trait Facts {
    fn instructions(&self) -> u64;
    fn bytes(&self) -> u64;
    fn has_loop(&self) -> bool;
    fn calls_any(&self) -> bool;
}

impl Rules {
    fn is_empty(&self) -> bool {
        self.include.is_empty() && self.exclude.is_empty() && self.restrict.is_empty()
    }

    /// Whether it is included and excluded, and whether it is inside the restriction.
    fn judge(&self, matches: impl Fn(&Pattern) -> bool) -> [bool; 3] {
        let is_inside = any(&self.restrict, &matches) || self.restrict.is_empty();
        [
            any(&self.include, &matches),
            any(&self.exclude, &matches),
            is_inside,
        ]
    }
}

/// Every pattern is tried, so that each knows whether it matches anything.
pub fn any(patterns: &[Pattern], matches: impl Fn(&Pattern) -> bool) -> bool {
    patterns.iter().filter(|it| matches(it)).count() > 0
}

impl Selection {
    /// Whether to look in the shared library at `path`.
    pub fn covers_library(&self, path: &str) -> bool {
        let lists = [
            &self.libraries,
            &self.modules.include,
            &self.modules.restrict,
        ];
        lists
            .into_iter()
            .filter(|list| any(list, |it| it.matches_file(path)))
            .count()
            > 0
    }

    /// As one line.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("its keys are strings")
    }

    pub(crate) fn needs_source_files(&self) -> bool {
        !self.modules.is_empty()
    }

    fn has_floors(&self) -> bool {
        [self.floors, self.loop_floors] != [Floors::default(); 2]
    }

    pub(crate) fn by_name(
        &self,
        symbol: Option<&str>,
        name: impl FnOnce() -> String,
        files: &[&str],
    ) -> ByName {
        let Rules {
            include,
            exclude,
            restrict,
        } = &self.functions;
        let mut patterns = [include, exclude, restrict, &self.triggers]
            .into_iter()
            .flatten()
            .chain(&self.pattern);
        let needs_name =
            patterns.any(|pattern| symbol.is_none_or(|it| pattern.may_match_symbol(it)));
        let name = needs_name.then(name).unwrap_or_default();
        let matches = |it: &Pattern| it.matches_function(&name);
        let [is_included, is_excluded, is_inside] = self.functions.judge(matches);
        let [module_is_included, module_is_excluded, module_is_inside] = self
            .modules
            .judge(|it| files.iter().any(|file| it.matches_file(file)));
        let fits_pattern = self.pattern.as_ref().map(matches);
        let is_restricted =
            !self.functions.restrict.is_empty() || !self.modules.restrict.is_empty();
        let rules = [
            (any(&self.triggers, matches), Ok("it opens a window")),
            (module_is_excluded, Err("it matches --module-exclude")),
            (is_excluded, Err("it matches --function-exclude")),
            (
                !module_is_inside,
                Err("it does not match --module-restrict"),
            ),
            (!is_inside, Err("it does not match --function-restrict")),
            (is_restricted, Ok("it matches the restrictions")),
            (module_is_included, Ok("it matches --module-include")),
            (is_included, Ok("it matches --function-include")),
        ];
        if let Some((_, choice)) = rules.into_iter().find(|(applies, _)| *applies) {
            return ByName::Settled(choice);
        }
        let includes = [
            &self.functions.include,
            &self.modules.include,
            &self.callees,
        ];
        let choice = match fits_pattern {
            Some(true) => Ok("it matches --functions"),
            Some(false) => Err("it does not match --functions"),
            None if self.has_floors() => Ok("it is large enough"),
            None if includes.iter().all(|it| it.is_empty()) => Ok("no rule leaves it out"),
            None => Err("no rule includes it"),
        };
        if choice.is_err() && self.callees.is_empty() {
            ByName::Settled(choice)
        } else {
            ByName::Open(choice)
        }
    }

    pub(crate) fn by_code(&self, otherwise: Choice, facts: &impl Facts) -> Choice {
        if !self.callees.is_empty() && facts.calls_any() {
            return Ok("it calls a match of --caller-include");
        }
        otherwise?;
        let has_loop = self.loop_floors != Floors::default() && facts.has_loop();
        let floors = if has_loop {
            self.loop_floors
        } else {
            self.floors
        };
        if floors
            .instructions
            .is_some_and(|least| facts.instructions() < least)
        {
            return Err("it has too few instructions");
        }
        if floors.bytes.is_some_and(|least| facts.bytes() < least) {
            return Err("it has too few bytes");
        }
        otherwise
    }

    /// Says which patterns have matched nothing, with the nearest names among the `functions` and
    /// the `files` that they were tried on.
    pub fn complaints<F: Iterator<Item = String>>(
        &self,
        functions: impl Fn() -> F,
        files: &[String],
    ) -> Vec<String> {
        let lists = [
            ("--functions", self.pattern.as_slice(), "function"),
            ("--function-include", &self.functions.include, "function"),
            ("--function-restrict", &self.functions.restrict, "function"),
            ("--caller-include", &self.callees, "function"),
            ("the region", &self.triggers, "function"),
            ("--libraries", &self.libraries, "library"),
            (
                "--module-include",
                &self.modules.include,
                "binary or source file",
            ),
            (
                "--module-restrict",
                &self.modules.restrict,
                "binary or source file",
            ),
        ];
        let mut complaints = Vec::new();
        for (flag, patterns, kind) in lists {
            for pattern in patterns.iter().filter(|it| !it.has_matched()) {
                let file_names = files.iter().map(|path| crate::file_name(path).into());
                let (near, advice) = match kind {
                    "function" => (
                        pattern.nearest(functions()),
                        "--simulate lists all; an inlined one has no code, and a library's need --libraries",
                    ),
                    "library" => (
                        pattern.nearest(file_names),
                        "`ldd` lists those that load at start",
                    ),
                    _ => (
                        pattern.nearest(file_names),
                        "Source files are known only in a build with -g",
                    ),
                };
                let near = if near.is_empty() {
                    String::new()
                } else {
                    format!(" The nearest: {}.", near.join(", "))
                };
                complaints.push(format!(
                    "{flag} '{pattern}' matches no {kind}.{near} {advice}"
                ));
            }
        }
        complaints
    }
}
