//! The `ROCPROFSYS_*` settings of rocprofiler-systems: their definitions, their values, and which
//! of several values wins.
//!
//! In this code a setting goes by its name without the prefix, such as `USE_SAMPLING`.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use anyhow::{Result, anyhow};
use kymo_report::terminal;
use serde_json::{Value, json};

use super::value_kinds;
use crate::flags::{CommandLine, GivenFlag};
use crate::tool::{self, Tool};
use crate::words::{self, items, nearest};

pub const PREFIX: &str = "ROCPROFSYS_";
/// Each old name, and the one that has replaced it.
const RENAMED: [(&str, &str); 6] = [
    ("USE_PERFETTO", "TRACE"),
    ("USE_TIMEMORY", "PROFILE"),
    ("USE_THREAD_SAMPLING", "USE_PROCESS_SAMPLING"),
    ("OUTPUT_FILE", "PERFETTO_FILE"),
    ("AMD_SMI_DEVICES", "SAMPLING_GPUS"),
    ("USE_OPENSHMEM", "USE_SHMEM"),
];
/// Variables with the prefix that are no settings. Module files set the last two.
const OTHER_VARIABLES: [&str; 4] = ["PRESET_DIR", "DEFAULT_MIN_INSTRUCTIONS", "ROOT", "PATH"];

/// One setting, from the table `tables/settings.txt`.
pub struct Definition {
    pub name: &'static str,
    /// The kind of value that it takes, such as `bool`, with its choices if it has some.
    pub kind: &'static str,
    pub default: &'static str,
    pub category: &'static str,
    /// Its help, or for a setting without effect the reason.
    pub help: &'static str,
    pub has_effect: bool,
}

pub static DEFINITIONS: LazyLock<Vec<Definition>> = LazyLock::new(|| {
    let define = |[name, kind, default, category, help]: [&'static str; 5]| {
        let (has_effect, help) = (!help.starts_with('!'), help.trim_start_matches("! "));
        Definition {
            name,
            kind,
            default,
            category,
            help,
            has_effect,
        }
    };
    words::rows(include_str!("../../tables/settings.txt"))
        .map(define)
        .collect()
});

impl Definition {
    pub fn of(name: &str) -> &'static Self {
        Self::find(name).unwrap_or_else(|| panic!("the table lacks {name}"))
    }

    fn find(name: &str) -> Option<&'static Self> {
        let is_filter = name.starts_with("ROCM_") && name.contains("_OPERATIONS");
        let name = if is_filter {
            "ROCM_DOMAIN_OPERATIONS"
        } else {
            name
        };
        DEFINITIONS
            .iter()
            .find(|definition| definition.name == name)
    }
}

/// Where a value comes from. One that is later in this list wins.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Precedence {
    /// A default that a tool, or another setting, has changed.
    Implied,
    File,
    /// A value that `rocprof-sys-instrument` has stored in the program.
    Stored,
    Environment,
    Preset,
    Flag,
}

/// A setting's value, with where it was given.
#[derive(Clone)]
struct Assigned {
    value: String,
    source: Precedence,
    place: String,
}

/// The values of all settings, for one tool.
#[derive(Clone)]
pub struct Settings<'a> {
    pub tool: &'a Tool<'a>,
    assigned: BTreeMap<&'static str, Assigned>,
    /// The values that were given under an old name. Each counts only if the new name is not set.
    formerly: BTreeMap<&'static str, Assigned>,
    /// The variables that files have exported to the program.
    pub exported: BTreeMap<String, String>,
}

/// The setting of a key with its prefix, in any case, and whether the key is its old name.
fn lookup(key: &str) -> Option<(&'static Definition, bool)> {
    let key = key.to_uppercase();
    let name = key.strip_prefix(PREFIX)?;
    let new = RENAMED
        .iter()
        .find(|(old, _)| *old == name)
        .map(|(_, new)| *new);
    Some((Definition::find(new.unwrap_or(name))?, new.is_some()))
}

pub fn is_key(key: &str) -> bool {
    lookup(key).is_some()
}

/// The message for a key that is no setting.
pub fn unknown(key: &str) -> String {
    let name = key.to_uppercase();
    let near = nearest(
        name.trim_start_matches(PREFIX),
        DEFINITIONS.iter().map(|definition| definition.name),
    );
    format!("there is no setting {key}. The nearest is {PREFIX}{near}")
}

impl<'a> Settings<'a> {
    pub fn new(tool: &'a Tool<'a>) -> Self {
        Self {
            tool,
            assigned: BTreeMap::new(),
            formerly: BTreeMap::new(),
            exported: BTreeMap::new(),
        }
    }

    /// The settings that the flags of a command line stand for.
    pub fn of_flags(tool: &'a Tool<'a>, line: &CommandLine) -> Result<Self> {
        let mut settings = Self::new(tool);
        for given in &line.given {
            settings.take_flag(given)?;
        }
        Ok(settings)
    }

    /// Applies one flag. Its effect lists constants as `NAME=VALUE`, and then the settings that its
    /// values go to in turn, of which the last gets all that are left.
    pub fn take_flag(
        &mut self,
        GivenFlag {
            flag,
            place,
            values,
        }: &GivenFlag,
    ) -> Result<()> {
        let (constants, targets): (Vec<_>, Vec<_>) = flag
            .effect
            .split_whitespace()
            .filter(|word| *word != "!")
            .partition(|word| word.contains('='));
        for (name, value) in constants.iter().filter_map(|word| word.split_once('=')) {
            self.set(name, value, Precedence::Flag, place)?;
        }
        for (index, names) in targets.iter().enumerate().take(values.len()) {
            let end = if index + 1 == targets.len() {
                values.len()
            } else {
                index + 1
            };
            let value = values[index..end].join(";");
            items(names).try_for_each(|name| self.set(name, &value, Precedence::Flag, place))?;
        }
        Ok(())
    }

    /// Sets the setting `name` from the table. `place` says, in a message, where the value stands.
    pub fn set(&mut self, name: &str, text: &str, source: Precedence, place: &str) -> Result<()> {
        self.assign((Definition::of(name), false), text, source, place)
    }

    /// Turns a setting on or off, as a flag does.
    pub fn switch(&mut self, name: &str, is_on: bool, place: &str) -> Result<()> {
        self.set(name, &is_on.to_string(), Precedence::Flag, place)
    }

    /// Changes a setting's default.
    pub fn imply(&mut self, name: &str, value: impl ToString) -> Result<()> {
        self.set(name, &value.to_string(), Precedence::Implied, "implied")
    }

    /// Sets a setting by its whole key, as a user wrote it.
    pub fn set_key(
        &mut self,
        key: &str,
        text: &str,
        source: Precedence,
        place: &str,
    ) -> Result<()> {
        let setting = lookup(key).ok_or_else(|| anyhow!("{place}: {}", unknown(key)))?;
        self.assign(
            setting,
            text,
            source,
            &format!("{place}: {}", key.to_uppercase()),
        )
    }

    fn assign(
        &mut self,
        (definition, is_old): (&'static Definition, bool),
        text: &str,
        source: Precedence,
        place: &str,
    ) -> Result<()> {
        let may_be_empty = definition.default.is_empty()
            || ["text", "list"].contains(&definition.kind)
            || definition.name == "ROCM_DOMAINS";
        let value = match text.trim() {
            "" if definition.kind == "devices" => "all".into(),
            "" if may_be_empty => String::new(),
            "" => definition.default.into(),
            // The names of events are looked up in the kernel's files.
            text if definition.kind == "events" && self.tool.is_dry() => text.into(),
            text => value_kinds::normalise(definition.kind, text)
                .map_err(|error| anyhow!("{place}: {error}"))?,
        };
        // A generated file has every key.
        if !definition.has_effect && (source > Precedence::Stored || value != definition.default) {
            self.tool
                .notice(format_args!("{place} has no effect. {}", definition.help));
        } else if is_old {
            self.tool.notice(format_args!(
                "{place} is now called {PREFIX}{}",
                definition.name
            ));
        }
        let all = if is_old {
            &mut self.formerly
        } else {
            &mut self.assigned
        };
        if all
            .get(definition.name)
            .is_none_or(|earlier| earlier.source <= source)
        {
            all.insert(
                definition.name,
                Assigned {
                    value,
                    source,
                    place: place.into(),
                },
            );
        }
        Ok(())
    }

    /// Shows each setting that has been given a value, with the place where that was.
    pub fn print_assigned(&self) {
        for (name, assigned) in &self.assigned {
            terminal::say(format_args!(
                "{PREFIX}{name} = {} ({})",
                assigned.value, assigned.place
            ));
        }
    }

    /// Takes the settings in the environment.
    pub fn read_environment(&mut self) -> Result<()> {
        for (key, value) in std::env::vars_os() {
            let (key, value) = (key.to_string_lossy(), value.to_string_lossy());
            let Some(name) = key.strip_prefix(PREFIX) else {
                continue;
            };
            if is_key(&key) {
                self.set_key(&key, &value, Precedence::Environment, "the environment")?;
            } else if !OTHER_VARIABLES.contains(&name) {
                self.tool
                    .notice(format_args!("the environment: {}", unknown(&key)));
            }
        }
        Ok(())
    }

    /// Applies old names, and the values that follow from other settings. Call it once all have
    /// been read.
    pub fn settle(&mut self) -> Result<()> {
        for (name, assigned) in std::mem::take(&mut self.formerly) {
            if !self.is_set(name) {
                self.assigned.insert(name, assigned);
            }
        }
        for (switch, mode) in [("USE_CODE_COVERAGE", "coverage"), ("USE_CAUSAL", "causal")] {
            if self.is_on(switch) {
                self.set("MODE", mode, Precedence::Flag, &self.place(switch))?;
            }
        }
        let only_profiles =
            self.is_on("PROFILE") && self.source("PROFILE") > Some(Precedence::File);
        self.imply("TRACE", !only_profiles)?;
        self.imply("PROFILE", !self.is_on("TRACE"))?;
        match self.text("MODE") {
            "sampling" => self.imply("USE_SAMPLING", true),
            "coverage" | "causal" => ["TRACE", "PROFILE", "USE_SAMPLING", "USE_PROCESS_SAMPLING"]
                .iter()
                .try_for_each(|name| self.switch(name, false, &self.place("MODE"))),
            _ => Ok(()),
        }
    }

    /// Sets a variable for the program, unless it is set.
    pub fn export(&mut self, name: &str, value: &str) -> Result<()> {
        self.exported.entry(name.into()).or_insert(value.into());
        if self.tool.is_dry() || std::env::var_os(name).is_some() {
            Ok(())
        } else {
            tool::export(name, value)
        }
    }

    pub fn source(&self, name: &str) -> Option<Precedence> {
        self.assigned.get(name).map(|assigned| assigned.source)
    }

    /// Whether the user has given the setting a value.
    pub fn is_set(&self, name: &str) -> bool {
        self.source(name) > Some(Precedence::Implied)
    }

    /// Whether a file that is to give these settings back must have this one. What other files said
    /// is among the rest, and naming the barriers, even with their default, would have all locks
    /// recorded.
    pub fn belongs_in_file(&self, definition: &Definition) -> bool {
        definition.name != "CONFIG_FILE"
            && (definition.name != "TRACE_THREAD_BARRIERS" || self.is_set(definition.name))
    }

    /// The names that the user has given values, each with its value.
    pub fn chosen(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let all = self
            .assigned
            .iter()
            .filter(|(name, _)| self.is_set(name) && **name != "CONFIG_FILE");
        all.map(|(name, assigned)| (*name, &*assigned.value))
    }

    /// Where a setting's value was given, for a message.
    pub fn place(&self, name: &str) -> String {
        self.assigned
            .get(name)
            .map_or(format!("{PREFIX}{name}"), |assigned| assigned.place.clone())
    }

    /// Adds the place of a setting's value to an error that the value has caused.
    pub fn blame<T>(&self, name: &str, result: Result<T>) -> Result<T> {
        result.map_err(|error| anyhow!("{}: {error}", self.place(name)))
    }

    pub fn notice(&self, name: &str, text: &str) {
        self.tool
            .notice(format_args!("{}: {text}", self.place(name)));
    }

    pub fn text(&self, name: &str) -> &str {
        self.assigned
            .get(name)
            .map_or(Definition::of(name).default, |assigned| &assigned.value)
    }

    pub fn is_on(&self, name: &str) -> bool {
        self.text(name) == "true"
    }

    pub fn number(&self, name: &str) -> f64 {
        self.text(name).parse().expect("it was checked")
    }

    pub fn list(&self, name: &str) -> impl Iterator<Item = &str> + Clone + use<'_> {
        items(self.text(name))
    }

    /// Whether a setting that is a list has this item.
    pub fn lists(&self, name: &str, item: &str) -> bool {
        self.list(name)
            .any(|listed| listed.eq_ignore_ascii_case(item))
    }

    pub fn json(&self, definition: &Definition) -> Value {
        let text = self.text(definition.name);
        let is_plain = ["bool", "integer", "count", "number", "seconds"].contains(&definition.kind);
        serde_json::from_str(text)
            .ok()
            .filter(|_| is_plain)
            .unwrap_or(json!(text))
    }

    pub fn values(&self) -> BTreeMap<String, String> {
        DEFINITIONS
            .iter()
            .map(|definition| (definition.name.into(), self.text(definition.name).into()))
            .collect()
    }

    /// How much is printed: -1 for nothing, 0 by default, and up to 2 or more.
    pub fn verbosity(&self) -> i64 {
        match self.text("LOG_LEVEL") {
            "info" if self.is_on("DEBUG") => 2,
            "info" => self.number("VERBOSE") as i64,
            "debug" => 1,
            "trace" => 2,
            _ => -1,
        }
    }
}
