//! The definitions of derived counters, and of named sets of counters, as read from YAML.
//!
//! Kymo ships its own, and users add theirs with `--extra-counters`. Both layouts of
//! rocprofiler-sdk's `counter_defs.yaml` are read:
//!
//! ```yaml
//! NAME:                                  # the older layout
//!   architectures:
//!     gfx90a/gfx942: {expression: A + B}
//! rocprofiler-sdk:                       # the newer layout
//!   counters:
//!     - name: NAME
//!       definitions: [{architectures: [gfx942], expression: A + B}]
//! sets:                                  # Kymo's addition
//!   SET: [NAME, A]
//! ```
//!
//! Wherever a function takes a `chip`, that is all the names that the GPU goes by: its own and its
//! vendor's, such as `["GH100", "nvidia"]`.

use std::collections::BTreeMap;

use yaml_rust2::Yaml;

use super::expression::{Expression, ExpressionError};
use super::parser;
use crate::yaml::{YamlError, load_yaml};

const SHIPPED: &str = include_str!("shipped.yaml");
const LAYOUT_ADVICE: &str = "Write counters as in rocprofiler-sdk's counter_defs.yaml";
/// How many characters of a formula an error shows on each side of the fault.
const EXCERPT_CHARACTERS: usize = 30;

/// How one derived counter is computed on some GPUs.
pub struct Definition {
    /// The counter's name.
    pub name: String,
    /// What the counter measures, in words.
    pub description: String,
    /// The formula as it was written.
    pub text: String,
    pub(super) expression: Expression,
    /// The chips that it holds for. `nvidia` and `amd` stand for all of a vendor's.
    architectures: Vec<String>,
    /// Where it was defined, for error messages.
    file: String,
}

impl Definition {
    /// Puts a fault of this definition's formula into words.
    pub(super) fn explain(&self, error: ExpressionError) -> String {
        explain(&self.file, &self.name, &self.text, error)
    }

    fn holds_for(&self, chip: &[&str]) -> bool {
        let is_this_chip = |own: &String| chip.iter().any(|name| name.eq_ignore_ascii_case(own));
        self.architectures.iter().any(is_this_chip)
    }
}

/// The message for a fault in a formula, with an excerpt that marks its place.
fn explain(file: &str, name: &str, text: &str, error: ExpressionError) -> String {
    let (before, after) = text.split_at(error.offset);
    let column = before.chars().count() + 1;
    let hidden = (column - 1).saturating_sub(EXCERPT_CHARACTERS);
    let printable = |letter: char| if letter.is_control() { ' ' } else { letter };
    let before = String::from_iter(before.chars().skip(hidden).map(printable));
    let after = String::from_iter(after.chars().take(EXCERPT_CHARACTERS).map(printable));
    let reason = error.reason;
    format!(
        "{file}: the expression of {name:?}, at column {column}: {reason}: {before}<HERE>{after}"
    )
}

/// All known derived counters and sets. Of two definitions of a name for one chip, the later holds.
#[derive(Default)]
pub struct Definitions {
    by_name: BTreeMap<String, Vec<Definition>>,
    /// The counters in each set, by the set's name.
    pub sets: BTreeMap<String, Vec<String>>,
}

impl Definitions {
    /// The definitions that come with Kymo.
    pub fn shipped() -> Result<Self, String> {
        let mut shipped = Self::default();
        shipped.add("Kymo's counters", SHIPPED)?;
        Ok(shipped)
    }

    /// Adds the definitions in the YAML `text`. `file` names it in error messages.
    pub fn add(&mut self, file: &str, text: &str) -> Result<(), String> {
        let documents = load_yaml(text).map_err(|YamlError { line, reason }| {
            format!("{file}: line {line}: {reason}. {LAYOUT_ADVICE}")
        })?;
        let mut is_empty = true;
        for (key, value) in documents.iter().flat_map(entries) {
            if key == "rocprofiler-sdk" {
                for counter in items(&value["counters"]) {
                    let Some(name) = counter["name"].as_str() else {
                        return Err(format!("{file}: a counter has no name. {LAYOUT_ADVICE}"));
                    };
                    for variant in items(&counter["definitions"]) {
                        let architectures = strings(&variant["architectures"]);
                        self.add_variant(file, name, counter, variant, architectures)?;
                        is_empty = false;
                    }
                }
            }
            for (chips, variant) in entries(&value["architectures"]) {
                let architectures = chips.split('/').map(String::from).collect();
                self.add_variant(file, key, value, variant, architectures)?;
                is_empty = false;
            }
            if key == "sets" {
                for (name, members) in entries(value) {
                    self.sets.insert(name.into(), strings(members));
                    is_empty = false;
                }
            }
        }
        if is_empty {
            return Err(format!("{file} defines no counter. {LAYOUT_ADVICE}"));
        }
        Ok(())
    }

    /// Adds the `variant` of a `counter` that holds for some `architectures`.
    fn add_variant(
        &mut self,
        file: &str,
        name: &str,
        counter: &Yaml,
        variant: &Yaml,
        architectures: Vec<String>,
    ) -> Result<(), String> {
        let text = match &variant["expression"] {
            Yaml::String(text) | Yaml::Real(text) => text.clone(),
            Yaml::Integer(number) => number.to_string(),
            // A counter with a block is the hardware's own. Its vendor's library finds it by name.
            Yaml::BadValue if !variant["block"].is_badvalue() => return Ok(()),
            _ => {
                return Err(format!(
                    "{file}: {name:?} has no expression. {LAYOUT_ADVICE}"
                ));
            }
        };
        let description = counter["description"].as_str().unwrap_or_default();
        self.add_expression(file, name, description, &text, architectures)
    }

    /// Defines one counter by the formula `text`. `file` names its origin in error messages.
    pub(crate) fn add_expression(
        &mut self,
        file: &str,
        name: &str,
        description: &str,
        text: &str,
        architectures: Vec<String>,
    ) -> Result<(), String> {
        let expression = parser::parse(text).map_err(|error| explain(file, name, text, error))?;
        let definition = Definition {
            name: name.into(),
            description: description.into(),
            text: text.into(),
            expression,
            architectures,
            file: file.into(),
        };
        self.by_name
            .entry(name.into())
            .or_default()
            .push(definition);
        Ok(())
    }

    /// The definition of `name` that holds for `chip`.
    pub fn find(&self, name: &str, chip: &[&str]) -> Option<&Definition> {
        let variants = self.by_name.get(name)?;
        variants.iter().rfind(|variant| variant.holds_for(chip))
    }

    /// Whether `name` may be asked of `chip`. Only a name that is defined for other chips alone may
    /// not, as one without any definition could be a hardware counter.
    pub fn is_for(&self, name: &str, chip: &[&str]) -> bool {
        !self.by_name.contains_key(name) || self.find(name, chip).is_some()
    }

    /// The definitions that hold for `chip`, in the order of their names.
    pub fn of_chip<'a>(&'a self, chip: &'a [&str]) -> impl Iterator<Item = &'a Definition> {
        self.by_name.keys().filter_map(|name| self.find(name, chip))
    }

    /// The chips for which `name` is defined.
    pub(super) fn chips_of(&self, name: &str) -> Vec<&str> {
        let mut chips = Vec::new();
        for variant in self.by_name.get(name).into_iter().flatten() {
            chips.extend(variant.architectures.iter().map(String::as_str));
        }
        chips
    }
}

/// The items of a YAML list. Any other value has none.
fn items(list: &Yaml) -> &[Yaml] {
    list.as_vec().map_or(&[], Vec::as_slice)
}

/// The strings in a YAML list.
fn strings(list: &Yaml) -> Vec<String> {
    let strings = items(list).iter().filter_map(Yaml::as_str);
    strings.map(String::from).collect()
}

/// The entries of a YAML map whose keys are strings. Any other value has none.
fn entries(map: &Yaml) -> impl Iterator<Item = (&str, &Yaml)> {
    let entries = map.as_hash().into_iter().flatten();
    entries.filter_map(|(key, value)| Some((key.as_str()?, value)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(yaml: &str) -> Result<Definitions, String> {
        let mut definitions = Definitions::default();
        definitions.add("mine.yaml", yaml)?;
        Ok(definitions)
    }

    #[test]
    fn the_older_layout_lists_chips_between_slashes() {
        let definitions = read("X: {architectures: {gfx90a/gfx942: {expression: 7}}}").unwrap();
        assert_eq!(definitions.find("X", &["GFX942"]).unwrap().text, "7");
        assert_eq!(definitions.chips_of("X"), ["gfx90a", "gfx942"]);
        assert!(!definitions.is_for("X", &["gfx950"]));
        assert!(definitions.is_for("UNDEFINED", &["gfx950"]));
    }

    #[test]
    fn the_newer_layout_leaves_out_the_hardwares_own_counters() {
        let yaml = "
rocprofiler-sdk:
  counters:
    - {name: A, definitions: [{architectures: [gfx942], block: SQ, event: 4}]}
    - {name: X, description: Twice, definitions: [{architectures: [gfx942], expression: 2 * A}]}";
        let definitions = read(yaml).unwrap();
        let all = Vec::from_iter(definitions.of_chip(&["gfx942"]));
        assert_eq!(all.len(), 1);
        assert_eq!([&*all[0].name, &*all[0].description], ["X", "Twice"]);
    }

    #[test]
    fn a_users_definition_replaces_the_shipped_one_on_its_chip_only() {
        let mut definitions = Definitions::shipped().unwrap();
        let yaml = "dram_read_bytes: {architectures: {gfx950: {expression: MINE}}}";
        definitions.add("mine.yaml", yaml).unwrap();
        let text = |chip| {
            &definitions
                .find("dram_read_bytes", &[chip, "amd"])
                .unwrap()
                .text
        };
        assert_eq!(text("gfx950"), "MINE");
        assert_eq!(text("gfx942"), "1024 * FETCH_SIZE");
    }

    #[test]
    fn a_fault_is_marked_in_an_excerpt_of_its_formula() {
        let error = read("X: {architectures: {amd: {expression: A + * B}}}").err();
        let expected = "mine.yaml: the expression of \"X\", at column 5: \
                        expected a number, a name or `(`: A + <HERE>* B";
        assert_eq!(error.unwrap(), expected);
    }

    #[test]
    fn a_file_that_defines_nothing_usable_is_refused() {
        for (yaml, message) in [
            ("", "mine.yaml defines no counter"),
            ("a: [", "mine.yaml: line 2: this is not YAML"),
            ("X: {architectures: {amd: {}}}", "\"X\" has no expression"),
            ("rocprofiler-sdk: {counters: [{}]}", "a counter has no name"),
        ] {
            let error = read(yaml).err().unwrap();
            assert!(error.contains(message), "{error}");
        }
    }
}
