//! Reads and writes the config files of rocprofiler-systems, as text, JSON and XML. A file can
//! include others, and a text file can define variables.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow, bail, ensure};
use regex::Regex;
use serde_json::{Value, json};

use super::settings::{self, Definition, PREFIX, Precedence, Settings};
use super::{metadata, presets, xml};
use crate::files::{Text, words_of};
use crate::keys::Keys;
use crate::tool::variable;
use crate::words::nearest;

/// The files in the home folder that are read if none is named.
const USUAL: [&str; 4] = [
    ".rocprof-sys.cfg",
    ".rocprof-sys.json",
    ".rocprofiler-systems.cfg",
    ".rocprofiler-systems.json",
];
const MAX_INCLUDE_DEPTH: usize = 64;
/// Variables that double one another would otherwise fill the memory.
const MAX_VALUE_BYTES: usize = 1 << 16;

/// Matches a reference to a variable. `$env{X}` and `$cfg{X}` are matched only to be left alone:
/// they are keys of paths, and are replaced later.
static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r"\$(?:env|cfg)\{|\$(?i:env):(?<env>\w+)|\$\{(?<braced>\w+)\}|\$(?<bare>[A-Za-z_]\w*)",
    )
    .expect("it is valid")
});

/// Reads the files that `CONFIG_FILE` names, or else the usual ones.
pub fn read_all(settings: &mut Settings, keys: &Keys) -> Result<()> {
    if settings.is_on("SUPPRESS_CONFIG") {
        return Ok(());
    }
    let list = settings.text("CONFIG_FILE").to_owned();
    let place = settings.place("CONFIG_FILE");
    let is_named = settings.is_set("CONFIG_FILE");
    let mut reader = Reader::new(settings, Some(keys));
    if is_named {
        return reader.read_list(&list, &place);
    }
    let usual = variable("HOME")
        .into_iter()
        .flat_map(|home| USUAL.map(|name| format!("{home}/{name}")));
    usual
        .filter(|path| Path::new(path).is_file())
        .try_for_each(|path| reader.read(&path, "the home folder"))
}

/// Takes one file, without those that it includes.
#[cfg(feature = "fuzzing")]
pub fn read_alone(settings: &mut Settings, file: &Text) -> Result<()> {
    Reader::new(settings, None).read_text(file)
}

/// Reads one list of files, with all that they include.
struct Reader<'a, 'b> {
    settings: &'a mut Settings<'b>,
    /// The keys for the names of included files. Without them, no such file is read.
    keys: Option<&'a Keys>,
    /// The variables that the files have defined, by their names in upper case.
    variables: BTreeMap<String, String>,
    seen: BTreeSet<PathBuf>,
    /// How many files are being read, one inside another.
    depth: usize,
}

impl<'a, 'b> Reader<'a, 'b> {
    fn new(settings: &'a mut Settings<'b>, keys: Option<&'a Keys>) -> Self {
        Self {
            settings,
            keys,
            variables: BTreeMap::new(),
            seen: BTreeSet::new(),
            depth: 0,
        }
    }

    fn read_list(&mut self, list: &str, place: &str) -> Result<()> {
        let Some(keys) = self.keys else { return Ok(()) };
        for name in list
            .split([':', ';'])
            .map(str::trim)
            .filter(|name| !name.is_empty())
        {
            let path = keys
                .input_path(name)
                .map_err(|error| anyhow!("{place}: {error}"))?;
            // AMD's generated files name these, whether they exist or not.
            let is_usual = self.depth > 0 && USUAL.contains(&kymo_store::file_name(&path));
            if !is_usual || Path::new(&path).exists() {
                self.read(&path, place)?;
            }
        }
        Ok(())
    }

    /// Reads a file, unless it has been read already. That also ends a cycle of includes.
    fn read(&mut self, path: &str, place: &str) -> Result<()> {
        if !self
            .seen
            .insert(Path::new(path).canonicalize().unwrap_or(path.into()))
        {
            return Ok(());
        }
        ensure!(
            self.depth < MAX_INCLUDE_DEPTH,
            "{place}: includes go over {MAX_INCLUDE_DEPTH} deep"
        );
        let file = Text::read(path).map_err(|error| anyhow!("{place}: {error}"))?;
        self.depth += 1;
        self.read_text(&file)?;
        self.depth -= 1;
        Ok(())
    }

    fn read_text(&mut self, file: &Text) -> Result<()> {
        let name = kymo_store::file_name(&file.path).to_lowercase();
        if name.contains(".json") {
            self.read_json(file)
        } else if name.contains(".xml") {
            xml::settings(file)?
                .iter()
                .try_for_each(|(place, key, value)| self.take(key, value, place))
        } else {
            file.limit_settings(file.lines().count())?;
            file.lines()
                .try_for_each(|(place, line)| self.read_line(line, &place))
        }
    }

    /// Takes a line of a text file: `KEY = VALUE`, `$NAME = VALUE` for a variable, or `$env:NAME =
    /// VALUE` for one that the program gets.
    fn read_line(&mut self, line: &str, place: &str) -> Result<()> {
        let (key, rest) = line.split_at(
            line.find(|character: char| character == '=' || character.is_whitespace())
                .unwrap_or(line.len()),
        );
        let value = rest.trim_start().strip_prefix('=').unwrap_or(rest).trim();
        let unquoted = ['"', '\'']
            .iter()
            .find_map(|quote| value.strip_prefix(*quote)?.strip_suffix(*quote));
        let value = self
            .replaced(unquoted.unwrap_or(value))
            .map_err(|error| anyhow!("{place}: {error}"))?;
        if let Some((_, name)) = key
            .split_at_checked(5)
            .filter(|(start, _)| start.eq_ignore_ascii_case("$env:"))
        {
            self.settings
                .export(name, &value)
                .map_err(|error| anyhow!("{place}: {error}"))?;
            return if settings::is_key(name) {
                self.take(name, &value, place)
            } else {
                Ok(())
            };
        } else if let Some(name) = key.strip_prefix('$') {
            self.variables.insert(name.to_uppercase(), value);
            return Ok(());
        }
        self.take(key, &value, place)
    }

    /// A value with its references to variables replaced.
    fn replaced(&self, value: &str) -> Result<String> {
        let (mut result, mut end) = (String::new(), 0);
        for found in REFERENCE.captures_iter(value) {
            let whole = found.get_match();
            result += &value[end..whole.start()];
            result += &match (
                found.name("env"),
                found.name("braced").or(found.name("bare")),
            ) {
                (Some(name), _) => variable(name.as_str()).unwrap_or_default(),
                (_, Some(name)) => self.variable(name.as_str())?,
                _ => whole.as_str().into(),
            };
            ensure!(
                result.len() <= MAX_VALUE_BYTES,
                "the value has over {MAX_VALUE_BYTES} bytes"
            );
            end = whole.end();
        }
        Ok(result + &value[end..])
    }

    fn variable(&self, name: &str) -> Result<String> {
        self.variables
            .get(&name.to_uppercase())
            .cloned()
            .with_context(|| {
                let near = match nearest(name, self.variables.keys().map(|key| &**key)) {
                    "" => String::new(),
                    near => format!(" The nearest is ${near}."),
                };
                format!("no earlier line defines ${name}.{near} The environment's is $env:{name}")
            })
    }

    fn read_json(&mut self, file: &Text) -> Result<()> {
        let document = file.json()?;
        let roots = document
            .as_object()
            .into_iter()
            .flat_map(|root| root.values());
        let lists = roots.flat_map(|root| [&root["settings"], &root["metadata"]["settings"]]);
        let lists = Vec::from_iter(lists.filter_map(Value::as_object));
        if lists.is_empty() {
            return presets::take(self.settings, file, Precedence::File);
        }
        let is_setting = |key: &str| !["command_line", "cereal_class_version"].contains(&key);
        let mut entries = Vec::from_iter(
            lists
                .into_iter()
                .flatten()
                .filter(|(key, _)| is_setting(key)),
        );
        file.limit_settings(entries.len())?;
        // Keys have lost their order. What is included comes first, as the others then win.
        entries.sort_by_key(|(key, _)| !key.ends_with("_config_file"));
        for (key, entry) in entries {
            let place = file.place_of(&["settings", key]);
            let value = if entry.is_object() {
                entry.get("value")
            } else {
                Some(entry)
            };
            let value = value.with_context(|| format!("{place}: {key} has no \"value\""))?;
            self.take(&key.to_uppercase(), &words_of(value).join(";"), &place)?;
        }
        Ok(())
    }

    fn take(&mut self, key: &str, value: &str, place: &str) -> Result<()> {
        if key.eq_ignore_ascii_case("ROCPROFSYS_CONFIG_FILE") {
            self.read_list(value, place)
        } else if settings::is_key(key) {
            self.settings.set_key(key, value, Precedence::File, place)
        } else if self.settings.is_on("STRICT_CONFIG") {
            bail!("{place}: {}", settings::unknown(key))
        } else {
            self.settings
                .tool
                .notice(format_args!("{place}: {}", settings::unknown(key)));
            self.settings
                .export(key, value)
                .map_err(|error| anyhow!("{place}: {error}"))
        }
    }
}

/// The text of a config file with the settings `which`. `format` is `txt`, `json` or `xml`.
pub fn written(
    settings: &Settings,
    which: &[&Definition],
    format: &str,
    is_explained: bool,
) -> String {
    let which = which
        .iter()
        .copied()
        .filter(|definition| settings.belongs_in_file(definition));
    let described = || metadata::settings(settings, which.clone());
    let document = || json!({"rocprofiler-systems": {"settings": described()}});
    let line = |definition: &Definition| {
        let (name, value) = (
            format!("{PREFIX}{}", definition.name),
            settings.text(definition.name),
        );
        let help = if is_explained {
            format!("\n# {}\n", definition.help)
        } else {
            String::new()
        };
        format!("{help}{name:<45} = {value}")
    };
    match format {
        "json" => format!("{:#}\n", document()),
        "xml" => xml::written(&document()),
        _ => crate::words::text_of(which.clone().map(line)),
    }
}

impl Settings<'_> {
    /// Adds the environment, the files and the defaults that follow from other settings.
    pub fn complete(&mut self, keys: &mut Keys) -> Result<()> {
        self.read_environment()?;
        keys.settings = self.values();
        read_all(self, keys)?;
        self.settle()?;
        keys.settings = self.values();
        keys.time_format = self.text("TIME_FORMAT").into();
        if self.verbosity() >= 2 {
            self.print_assigned();
        }
        Ok(())
    }
}
