//! Derived counters and sets of them, from YAML in both of rocprofiler-sdk's layouts.

use std::collections::BTreeMap;

use yaml_rust2::Yaml;

use super::expression::{Expression, Fault};
use crate::load_yaml;

const SHIPPED: &str = include_str!("shipped.yaml");
const LAYOUT: &str = "Write counters as in rocprofiler-sdk's counter_defs.yaml";
/// So many characters are shown on each side of a fault.
const EXCERPT: usize = 30;

/// What a name means on some GPUs.
#[allow(missing_docs)]
pub struct Definition {
    pub name: String,
    pub description: String,
    /// As it was written.
    pub text: String,
    pub(super) expression: Expression,
    /// Chips, or `nvidia` or `amd` for all of a vendor's.
    architectures: Vec<String>,
    file: String,
}

/// Of two for one name, the later holds.
#[derive(Default)]
pub struct Definitions {
    all: BTreeMap<String, Vec<Definition>>,
    /// The members of each.
    pub sets: BTreeMap<String, Vec<String>>,
}

impl Definition {
    /// The fault in words, with a mark at its place.
    pub(super) fn explain(&self, fault: Fault) -> String {
        explain(&self.file, &self.name, &self.text, fault)
    }
}

fn explain(file: &str, name: &str, text: &str, (what, offset): Fault) -> String {
    let plain = |it: char| if it.is_control() { ' ' } else { it };
    let column = text[..offset].chars().count();
    let before = String::from_iter(
        text[..offset]
            .chars()
            .skip(column.saturating_sub(EXCERPT))
            .map(plain),
    );
    let after = String::from_iter(text[offset..].chars().take(EXCERPT).map(plain));
    format!(
        "{file}: the expression of {name:?}, at column {}: {what}: {before}<HERE>{after}",
        column + 1
    )
}

fn texts(list: &Yaml) -> Vec<String> {
    list.as_vec()
        .into_iter()
        .flatten()
        .filter_map(Yaml::as_str)
        .map(Into::into)
        .collect()
}

fn entries(map: &Yaml) -> impl Iterator<Item = (&str, &Yaml)> {
    map.as_hash()
        .into_iter()
        .flatten()
        .filter_map(|(key, it)| Some((key.as_str()?, it)))
}

impl Definitions {
    /// Kymo's own.
    pub fn shipped() -> Result<Self, String> {
        let mut shipped = Self::default();
        shipped.add("Kymo's counters", SHIPPED).map(|()| shipped)
    }

    /// Takes those of a file.
    pub fn add(&mut self, file: &str, text: &str) -> Result<(), String> {
        let documents =
            load_yaml(text).map_err(|(line, it)| format!("{file}: line {line}: {it}. {LAYOUT}"))?;
        let mut count = 0;
        for (key, it) in documents.iter().flat_map(entries) {
            let counters = it["counters"].as_vec().filter(|_| key == "rocprofiler-sdk");
            for counter in counters.into_iter().flatten() {
                let name = counter["name"].as_str();
                let name =
                    name.ok_or_else(|| format!("{file}: a counter has no name. {LAYOUT}"))?;
                for one in counter["definitions"].as_vec().into_iter().flatten() {
                    self.define([file, name], texts(&one["architectures"]), [counter, one])?;
                    count += 1;
                }
            }
            for (chips, one) in entries(&it["architectures"]) {
                self.define(
                    [file, key],
                    chips.split('/').map(Into::into).collect(),
                    [it, one],
                )?;
                count += 1;
            }
            for (name, members) in entries(it).filter(|_| key == "sets") {
                self.sets.insert(name.into(), texts(members));
                count += 1;
            }
        }
        if count > 0 {
            Ok(())
        } else {
            Err(format!("{file} defines no counter. {LAYOUT}"))
        }
    }

    fn define(
        &mut self,
        [file, name]: [&str; 2],
        architectures: Vec<String>,
        [counter, definition]: [&Yaml; 2],
    ) -> Result<(), String> {
        let text = match &definition["expression"] {
            Yaml::String(text) | Yaml::Real(text) => text.clone(),
            Yaml::Integer(number) => number.to_string(),
            // One of the hardware's own, which its vendor's library looks up by name.
            Yaml::BadValue if !definition["block"].is_badvalue() => return Ok(()),
            _ => return Err(format!("{file}: {name:?} has no expression. {LAYOUT}")),
        };
        let description = counter["description"].as_str().unwrap_or_default();
        self.add_expression(file, name, description, &text, architectures)
    }

    /// Defines one counter. `file` names its origin in messages.
    pub(crate) fn add_expression(
        &mut self,
        file: &str,
        name: &str,
        description: &str,
        text: &str,
        architectures: Vec<String>,
    ) -> Result<(), String> {
        let expression =
            Expression::parse(text).map_err(|fault| explain(file, name, text, fault))?;
        self.all.entry(name.into()).or_default().push(Definition {
            name: name.into(),
            description: description.into(),
            text: text.into(),
            expression,
            architectures,
            file: file.into(),
        });
        Ok(())
    }

    /// `chip` has its vendor's name beside its own.
    pub fn find(&self, name: &str, chip: &[&str]) -> Option<&Definition> {
        let fits = |own: &String| chip.iter().any(|it| it.eq_ignore_ascii_case(own));
        self.all
            .get(name)?
            .iter()
            .rfind(|it| it.architectures.iter().any(fits))
    }

    /// False for a name that is defined only for other chips.
    pub fn is_for(&self, name: &str, chip: &[&str]) -> bool {
        !self.all.contains_key(name) || self.find(name, chip).is_some()
    }

    /// By name.
    pub fn of_chip<'a>(&'a self, chip: &'a [&str]) -> impl Iterator<Item = &'a Definition> {
        self.all.keys().filter_map(|name| self.find(name, chip))
    }

    /// The chips for which a name is defined.
    pub(super) fn chips(&self, name: &str) -> Vec<&str> {
        self.all
            .get(name)
            .into_iter()
            .flatten()
            .flat_map(|it| &it.architectures)
            .map(|it| &**it)
            .collect()
    }
}
