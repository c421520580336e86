//! A regular expression that the user has given for the names of functions or files.
//!
//! A pattern remembers whether it has ever matched, so that Kymo can report one that never did,
//! and suggest the names that the user may have meant.

use std::fmt::{self, Display};
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use regex::Regex;
use serde::{Deserialize, Serialize};

use crate::names::{file_name, without_parameters};

/// How many names are suggested for a pattern that matches nothing.
const MAX_SUGGESTIONS: usize = 3;
/// The characters that are left out of a pattern before it is compared with names.
const REGEX_SYMBOLS: &str = r"^$*+?\()[]{}|";

/// A regular expression, which may match anywhere in a name unless it is anchored.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Pattern {
    regex: Regex,
    /// A word that the mangled symbol of every matching C++ function holds, if one is known.
    mangled_word: Option<String>,
    /// Whether this pattern, or any clone of it, has matched.
    has_matched: Arc<AtomicBool>,
}

/// A name that is like a pattern.
struct Suggestion {
    /// From 0 for nothing in common to 1 for the same text.
    similarity: f64,
    name: String,
}

impl Pattern {
    /// Whether the pattern, or a clone of it, has matched anything that it was tried on.
    pub fn has_matched(&self) -> bool {
        self.has_matched.load(Relaxed)
    }

    fn matches(&self, text: &str) -> bool {
        let is_match = self.regex.is_match(text);
        if is_match {
            self.has_matched.store(true, Relaxed);
        }
        is_match
    }

    /// Whether the pattern matches a demangled name, with its parameters or without. So `^solve$`
    /// also finds the C++ function `solve(int)`.
    pub fn matches_function(&self, name: &str) -> bool {
        self.matches(name) || (name.contains('(') && self.matches(without_parameters(name)))
    }

    /// Returns false if the function with this mangled `symbol` cannot match. That saves
    /// demangling, which is slow in a large library.
    pub(crate) fn may_match_symbol(&self, symbol: &str) -> bool {
        match &self.mangled_word {
            Some(word) if symbol.starts_with("_Z") => symbol.contains(word),
            _ => true,
        }
    }

    /// Whether the pattern matches a file's name. Only a pattern with a slash sees the whole path.
    pub fn matches_file(&self, path: &str) -> bool {
        self.matches(file_name(path)) || (self.regex.as_str().contains('/') && self.matches(path))
    }

    /// The few of `names` that are most like the pattern, best first and without parameters.
    pub fn nearest(&self, names: impl Iterator<Item = String>) -> Vec<String> {
        let is_regex_symbol = |character| REGEX_SYMBOLS.contains(character);
        let wanted = self.regex.as_str().replace(is_regex_symbol, "");
        let wanted = wanted.to_lowercase();
        let mut best: Vec<Suggestion> = Vec::new();
        for name in names {
            let name = without_parameters(&name);
            if best.iter().any(|known| known.name == name) {
                continue;
            }
            let similarity = similarity(name, &wanted);
            let rank = best.partition_point(|known| known.similarity >= similarity);
            let name = name.into();
            best.insert(rank, Suggestion { similarity, name });
            best.truncate(MAX_SUGGESTIONS);
        }
        best.into_iter().map(|suggestion| suggestion.name).collect()
    }
}

/// How much `name` is like the lower-case text `wanted`, with or without its namespaces.
fn similarity(name: &str, wanted: &str) -> f64 {
    let name = name.to_lowercase();
    let unqualified = name.rsplit("::").next().unwrap_or_default();
    strsim::jaro_winkler(&name, wanted).max(strsim::jaro_winkler(unqualified, wanted))
}

/// The last word of a pattern that spells out one name, such as `^mesh::solve$`. Mangling keeps
/// such a word as it is, but abbreviates operators and names in `std`.
fn mangled_word(pattern: &str) -> Option<&str> {
    let name = pattern.strip_prefix('^')?.strip_suffix('$')?;
    let is_plain = |word: &str| {
        let is_identifier = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
        word != "operator" && word != "std" && word.bytes().all(is_identifier)
    };
    if !name.rsplit("::").all(is_plain) {
        return None;
    }
    name.rsplit("::").next()
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let regex = Regex::new(text).map_err(|error| {
            // The error has several lines, which draw the pattern. The last has the cause.
            let error = error.to_string();
            let last_line = error.lines().last().unwrap_or_default();
            let cause = last_line.trim_start_matches("error: ");
            format!(
                "{cause}. Write a regular expression: .* matches anything, and \\ makes a symbol \
                 literal"
            )
        })?;
        Ok(Self {
            regex,
            mangled_word: mangled_word(text).map(Into::into),
            has_matched: Arc::default(),
        })
    }
}

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.to_string()
    }
}

impl Display for Pattern {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.regex.fmt(out)
    }
}

#[cfg(test)]
mod tests {
    use super::{Pattern, without_parameters};

    fn pattern(text: &str) -> Pattern {
        text.parse().unwrap()
    }

    #[test]
    fn an_anchored_name_matches_with_any_parameters() {
        assert!(pattern("^solve$").matches_function("solve(int)"));
        assert!(!pattern("^solve$").matches_function("resolve(int)"));
        assert!(!pattern(r"^solve\(float").matches_function("solve(int)"));
    }

    #[test]
    fn only_a_pattern_with_a_slash_sees_folders() {
        assert!(!pattern("mesh").matches_file("/src/mesh/grid.c"));
        assert!(pattern("mesh/").matches_file("/src/mesh/grid.c"));
        assert!(pattern("^grid").matches_file("/src/mesh/grid.c"));
    }

    #[test]
    fn a_match_by_a_clone_counts_for_the_original() {
        let original = pattern("solve");
        assert!(!original.clone().matches_function("main") && !original.has_matched());
        assert!(original.clone().matches_function("solve") && original.has_matched());
    }

    #[test]
    fn only_a_spelled_out_name_rules_out_cpp_symbols() {
        assert!(!pattern("^mesh::solve$").may_match_symbol("_ZN4mesh5relaxEv"));
        assert!(pattern("^mesh::solve$").may_match_symbol("__mesh_MOD_relax"));
        assert!(pattern("^mesh::s.lve$").may_match_symbol("_ZN4mesh5relaxEv"));
        assert!(pattern("mesh::solve").may_match_symbol("_ZN4mesh5relaxEv"));
    }

    #[test]
    fn no_symbol_is_ruled_out_by_its_own_name() {
        for symbol in [
            "_ZN4mesh5solveEi",  // mesh::solve
            "_ZN4mesh4GridclEi", // mesh::Grid::operator()
            "_ZN4mesh4GridC1Ev", // mesh::Grid::Grid
            "_ZN4mesh4GridD2Ev", // mesh::Grid::~Grid
            "_ZNSoC1Ev",         // std::ostream's constructor
            "_ZNSs4swapERSs",    // std::string::swap
            "_Znwm",             // operator new
            "_ZTVN4mesh4GridE",  // a vtable
            "_Z3maxIiET_S0_S0_", // max<int>
        ] {
            let name = kymo_symbols::demangle(symbol);
            let exact = pattern(&format!("^{}$", regex::escape(without_parameters(&name))));
            assert!(exact.matches_function(&name), "{name}");
            assert!(exact.may_match_symbol(symbol), "{name}");
        }
    }

    #[test]
    fn suggestions_ignore_case_namespaces_and_overloads() {
        let names = [
            "zzz",
            "a::Solve(int)",
            "a::Solve(char)",
            "sol",
            "solver",
            "q",
        ];
        let nearest = pattern("^solve$").nearest(names.into_iter().map(String::from));
        assert_eq!(nearest, ["a::Solve", "solver", "sol"]);
    }

    #[test]
    fn a_glob_is_refused_with_advice() {
        assert_eq!(
            "*solve".parse::<Pattern>().err().unwrap(),
            "repetition operator missing expression. Write a regular expression: .* matches \
             anything, and \\ makes a symbol literal"
        );
    }
}
