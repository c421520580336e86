//! A user's regular expression, which remembers whether it has ever matched.

use std::fmt::{self, Display};
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use regex::Regex;
use serde::{Deserialize, Serialize};

const NEAR_NAMES: usize = 3;

/// It is unanchored. Its clones share what they have seen.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Pattern {
    regex: Regex,
    /// What the mangled symbol of every match holds.
    spelled_out: Option<String>,
    has_matched: Arc<AtomicBool>,
}

impl Pattern {
    /// Whether anything that it was tried on has matched.
    pub fn has_matched(&self) -> bool {
        self.has_matched.load(Relaxed)
    }

    fn matches(&self, text: &str) -> bool {
        self.regex
            .is_match(text)
            .then(|| self.has_matched.store(true, Relaxed))
            .is_some()
    }

    /// `^solve$` also finds the C++ function `solve(int)`.
    pub fn matches_function(&self, name: &str) -> bool {
        self.matches(name) || name.contains('(') && self.matches(without_parameters(name))
    }

    /// False if the function cannot match. That saves demangling, which is slow in a large library.
    pub(crate) fn may_match_symbol(&self, symbol: &str) -> bool {
        !symbol.starts_with("_Z")
            || self
                .spelled_out
                .as_ref()
                .is_none_or(|it| symbol.contains(it))
    }

    /// Only a pattern with a slash sees the folders.
    pub fn matches_file(&self, path: &str) -> bool {
        self.matches(crate::file_name(path))
            || self.regex.as_str().contains('/') && self.matches(path)
    }

    /// The few of `names` that are most like it.
    pub fn nearest(&self, names: impl Iterator<Item = String>) -> Vec<String> {
        let wanted = self
            .regex
            .as_str()
            .replace(|it| r"^$*+?\()[]{}|".contains(it), "")
            .to_lowercase();
        let likeness = |name: &str| {
            let name = name.to_lowercase();
            let last = name.rsplit("::").next().unwrap_or_default();
            strsim::jaro_winkler(&name, &wanted).max(strsim::jaro_winkler(last, &wanted))
        };
        let mut best: Vec<(f64, String)> = Vec::new();
        for name in names {
            let name = without_parameters(&name);
            if best.iter().all(|(_, known)| known != name) {
                let score = likeness(name);
                best.insert(
                    best.partition_point(|it| it.0 >= score),
                    (score, name.into()),
                );
                best.truncate(NEAR_NAMES);
            }
        }
        best.into_iter().map(|(_, name)| name).collect()
    }
}

/// The last word of a pattern such as `^mesh::solve$`. Mangling abbreviates operators and `std`.
fn spelled_out(pattern: &str) -> Option<&str> {
    let words = pattern.strip_prefix('^')?.strip_suffix('$')?.rsplit("::");
    let is_plain = |word: &str| {
        !["operator", "std"].contains(&word)
            && word
                .bytes()
                .all(|it| it.is_ascii_alphanumeric() || it == b'_')
    };
    words.clone().next().filter(|_| words.clone().all(is_plain))
}

pub fn without_parameters(name: &str) -> &str {
    let mut openings = name.match_indices('(').map(|(start, _)| start);
    &name[..openings
        .find(|it| !name[*it..].starts_with("(anonymous"))
        .unwrap_or(name.len())]
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let regex = Regex::new(text).map_err(|error| {
            let error = error.to_string();
            let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
            format!("{cause}. Write a regular expression: .* matches anything, and \\ makes a symbol literal")
        })?;
        Ok(Self {
            regex,
            spelled_out: spelled_out(text).map(Into::into),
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

    #[test]
    fn no_symbol_of_the_cpp_library_is_ruled_out_by_its_own_name() {
        let run = std::process::Command::new("sh")
            .args([
                "-c",
                "nm -Dj --without-symbol-versions $(g++ -print-file-name=libstdc++.so)",
            ])
            .output();
        let symbols = String::from_utf8(run.unwrap().stdout).unwrap();
        let mut ruling_out = 0;
        for symbol in symbols
            .lines()
            .chain(["_ZN4mesh4GridclEi", "_ZN4mesh4GridC1Ev"])
        {
            let name = kymo_symbols::demangle(symbol);
            let text = format!("^{}$", regex::escape(without_parameters(&name)));
            let pattern: Pattern = text.parse().unwrap();
            assert!(
                pattern.matches_function(&name) && pattern.may_match_symbol(symbol),
                "{symbol}"
            );
            ruling_out += usize::from(!pattern.may_match_symbol("_Z5otherv"));
        }
        assert!(ruling_out > 100, "{ruling_out}");
    }
}
