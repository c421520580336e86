//! The `ROCPROFSYS_*` settings, and which source wins.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use anyhow::{Result, anyhow};
use kymo_report::terminal;
use serde_json::{Value, json};

use super::kinds;
use crate::flags::{Given, Line};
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

pub struct Definition {
    pub name: &'static str,
    pub kind: &'static str,
    pub default: &'static str,
    pub category: &'static str,
    /// Without effect, the reason.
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
        DEFINITIONS.iter().find(|it| it.name == name)
    }
}

/// A later one wins.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Source {
    /// A default that a tool, or another setting, has changed.
    Implied,
    File,
    /// By `rocprof-sys-instrument`.
    Stored,
    Environment,
    Preset,
    Flag,
}

#[derive(Clone)]
struct Assigned {
    value: String,
    source: Source,
    place: String,
}

#[derive(Clone)]
pub struct Settings<'a> {
    pub tool: &'a Tool<'a>,
    assigned: BTreeMap<&'static str, Assigned>,
    /// By an old name, which counts only if the new one is not set.
    formerly: BTreeMap<&'static str, Assigned>,
    /// Those that files have exported.
    pub exported: BTreeMap<String, String>,
}

/// The setting of a whole key in any case, and whether that is its old name.
fn lookup(key: &str) -> Option<(&'static Definition, bool)> {
    let key = key.to_uppercase();
    let name = key.strip_prefix(PREFIX)?;
    let new = RENAMED.iter().find(|it| it.0 == name).map(|it| it.1);
    Some((Definition::find(new.unwrap_or(name))?, new.is_some()))
}

pub fn is_key(key: &str) -> bool {
    lookup(key).is_some()
}

pub fn unknown(key: &str) -> String {
    let name = key.to_uppercase();
    let near = nearest(
        name.trim_start_matches(PREFIX),
        DEFINITIONS.iter().map(|it| it.name),
    );
    format!("there is no setting {key}. The nearest is {PREFIX}{near}")
}

impl<'a> Settings<'a> {
    pub fn new(tool: &'a Tool<'a>) -> Self {
        let (assigned, formerly, exported) = Default::default();
        Self {
            tool,
            assigned,
            formerly,
            exported,
        }
    }

    /// With what the flags that stand for settings say.
    pub fn of_flags(tool: &'a Tool<'a>, line: &Line) -> Result<Self> {
        let mut settings = Self::new(tool);
        line.given
            .iter()
            .try_for_each(|it| settings.take_flag(it))?;
        Ok(settings)
    }

    pub fn take_flag(
        &mut self,
        Given {
            flag,
            place,
            values,
        }: &Given,
    ) -> Result<()> {
        let (constants, targets): (Vec<_>, Vec<_>) = flag
            .effect
            .split_whitespace()
            .filter(|it| *it != "!")
            .partition(|it| it.contains('='));
        for (name, value) in constants.iter().filter_map(|it| it.split_once('=')) {
            self.set(name, value, Source::Flag, place)?;
        }
        for (index, names) in targets.iter().enumerate().take(values.len()) {
            let end = if index + 1 == targets.len() {
                values.len()
            } else {
                index + 1
            };
            let value = values[index..end].join(";");
            items(names).try_for_each(|name| self.set(name, &value, Source::Flag, place))?;
        }
        Ok(())
    }

    /// `name` is one from the table. `place` says, in a message, where the value stands.
    pub fn set(&mut self, name: &str, text: &str, source: Source, place: &str) -> Result<()> {
        self.assign((Definition::of(name), false), text, source, place)
    }

    pub fn switch(&mut self, name: &str, is_on: bool, place: &str) -> Result<()> {
        self.set(name, &is_on.to_string(), Source::Flag, place)
    }

    pub fn imply(&mut self, name: &str, value: impl ToString) -> Result<()> {
        self.set(name, &value.to_string(), Source::Implied, "implied")
    }

    /// `key` is as a user wrote it, after the prefix.
    pub fn set_key(&mut self, key: &str, text: &str, source: Source, place: &str) -> Result<()> {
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
        (it, is_old): (&'static Definition, bool),
        text: &str,
        source: Source,
        place: &str,
    ) -> Result<()> {
        let may_be_empty = it.default.is_empty()
            || ["text", "list"].contains(&it.kind)
            || it.name == "ROCM_DOMAINS";
        let value = match text.trim() {
            "" if it.kind == "devices" => "all".into(),
            "" if may_be_empty => String::new(),
            "" => it.default.into(),
            // The names of events are looked up in the kernel's files.
            text if it.kind == "events" && self.tool.is_dry => text.into(),
            text => kinds::normalise(it.kind, text).map_err(|error| anyhow!("{place}: {error}"))?,
        };
        // A generated file has every key.
        if !it.has_effect && (source > Source::Stored || value != it.default) {
            self.tool
                .notice(format_args!("{place} has no effect. {}", it.help));
        } else if is_old {
            self.tool
                .notice(format_args!("{place} is now called {PREFIX}{}", it.name));
        }
        let all = if is_old {
            &mut self.formerly
        } else {
            &mut self.assigned
        };
        if all
            .get(it.name)
            .is_none_or(|earlier| earlier.source <= source)
        {
            all.insert(
                it.name,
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
                self.set_key(&key, &value, Source::Environment, "the environment")?;
            } else if !OTHER_VARIABLES.contains(&name) {
                self.tool
                    .notice(format_args!("the environment: {}", unknown(&key)));
            }
        }
        Ok(())
    }

    pub fn settle(&mut self) -> Result<()> {
        for (name, it) in std::mem::take(&mut self.formerly) {
            if !self.is_set(name) {
                self.assigned.insert(name, it);
            }
        }
        for (switch, mode) in [("USE_CODE_COVERAGE", "coverage"), ("USE_CAUSAL", "causal")] {
            if self.is_on(switch) {
                self.set("MODE", mode, Source::Flag, &self.place(switch))?;
            }
        }
        let only_profiles = self.is_on("PROFILE") && self.source("PROFILE") > Some(Source::File);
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
        if self.tool.is_dry || std::env::var_os(name).is_some() {
            Ok(())
        } else {
            tool::export(name, value)
        }
    }

    pub fn source(&self, name: &str) -> Option<Source> {
        self.assigned.get(name).map(|it| it.source)
    }

    /// Whether the user has given it a value.
    pub fn is_set(&self, name: &str) -> bool {
        self.source(name) > Some(Source::Implied)
    }

    /// Whether a file that is to give the settings back has it. What other files said is among
    /// the rest, and naming the barriers, even with their default, would have all locks recorded.
    pub fn belongs_in_file(&self, it: &Definition) -> bool {
        it.name != "CONFIG_FILE" && (it.name != "TRACE_THREAD_BARRIERS" || self.is_set(it.name))
    }

    /// The names that the user has given values, each with its value.
    pub fn chosen(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let all = self
            .assigned
            .iter()
            .filter(|it| self.is_set(it.0) && *it.0 != "CONFIG_FILE");
        all.map(|(name, it)| (*name, &*it.value))
    }

    pub fn place(&self, name: &str) -> String {
        self.assigned
            .get(name)
            .map_or(format!("{PREFIX}{name}"), |it| it.place.clone())
    }

    /// Says where a value that has failed stands.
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
            .map_or(Definition::of(name).default, |it| &it.value)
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

    pub fn lists(&self, name: &str, item: &str) -> bool {
        self.list(name).any(|it| it.eq_ignore_ascii_case(item))
    }

    pub fn json(&self, it: &Definition) -> Value {
        let text = self.text(it.name);
        let is_plain = ["bool", "integer", "count", "number", "seconds"].contains(&it.kind);
        serde_json::from_str(text)
            .ok()
            .filter(|_| is_plain)
            .unwrap_or(json!(text))
    }

    pub fn values(&self) -> BTreeMap<String, String> {
        DEFINITIONS
            .iter()
            .map(|it| (it.name.into(), self.text(it.name).into()))
            .collect()
    }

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
