//! Files of settings, as text, JSON and XML.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow, bail, ensure};
use regex::Regex;
use serde_json::{Value, json};

use super::settings::{self, Definition, PREFIX, Settings, Source};
use super::{metadata, presets, xml};
use crate::files::{Text, words_of};
use crate::keys::Keys;
use crate::tool::variable;
use crate::words::nearest;

/// Those in the home folder that are read if no file is named.
const USUAL: [&str; 4] = [
    ".rocprof-sys.cfg",
    ".rocprof-sys.json",
    ".rocprofiler-systems.cfg",
    ".rocprofiler-systems.json",
];
const MAX_INCLUDE_DEPTH: usize = 64;
/// Variables that double one another would otherwise fill the memory.
const MAX_VALUE_BYTES: usize = 1 << 16;

/// `$env{X}` and `$cfg{X}` are keys of paths, and are replaced later.
static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r"\$(?:env|cfg)\{|\$(?i:env):(?<env>\w+)|\$\{(?<braced>\w+)\}|\$(?<bare>[A-Za-z_]\w*)",
    )
    .expect("it is valid")
});

pub fn read_all(settings: &mut Settings, keys: &Keys) -> Result<()> {
    if settings.is_on("SUPPRESS_CONFIG") {
        return Ok(());
    }
    let (list, place) = (
        settings.text("CONFIG_FILE").to_owned(),
        settings.place("CONFIG_FILE"),
    );
    let is_named = settings.is_set("CONFIG_FILE");
    let mut reader = Reader::new(settings, Some(keys));
    if is_named {
        return reader.read_list(&list, &place);
    }
    let usual = variable("HOME")
        .into_iter()
        .flat_map(|home| USUAL.map(|it| format!("{home}/{it}")));
    usual
        .filter(|it| Path::new(it).is_file())
        .try_for_each(|it| reader.read(&it, "the home folder"))
}

/// Takes one file, without those that it includes.
pub fn read_alone(settings: &mut Settings, file: &Text) -> Result<()> {
    Reader::new(settings, None).read_text(file)
}

struct Reader<'a, 'b> {
    settings: &'a mut Settings<'b>,
    /// For the names of included files. Without them, none is read.
    keys: Option<&'a Keys>,
    /// By their names in upper case.
    variables: BTreeMap<String, String>,
    seen: BTreeSet<PathBuf>,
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
            .filter(|it| !it.is_empty())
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

    /// A file is read once, which also ends a cycle.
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
                .try_for_each(|(place, key, it)| self.take(key, it, place))
        } else {
            file.limit_settings(file.lines().count())?;
            file.lines()
                .try_for_each(|(place, line)| self.read_line(line, &place))
        }
    }

    fn read_line(&mut self, line: &str, place: &str) -> Result<()> {
        let (key, rest) = line.split_at(
            line.find(|it: char| it == '=' || it.is_whitespace())
                .unwrap_or(line.len()),
        );
        let value = rest.trim_start().strip_prefix('=').unwrap_or(rest).trim();
        let unquoted = ['"', '\'']
            .iter()
            .find_map(|it| value.strip_prefix(*it)?.strip_suffix(*it));
        let value = self
            .replaced(unquoted.unwrap_or(value))
            .map_err(|it| anyhow!("{place}: {it}"))?;
        if let Some((_, name)) = key
            .split_at_checked(5)
            .filter(|it| it.0.eq_ignore_ascii_case("$env:"))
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
                let near = match nearest(name, self.variables.keys().map(|it| &**it)) {
                    "" => String::new(),
                    near => format!(" The nearest is ${near}."),
                };
                format!("no earlier line defines ${name}.{near} The environment's is $env:{name}")
            })
    }

    fn read_json(&mut self, file: &Text) -> Result<()> {
        let document = file.json()?;
        let roots = document.as_object().into_iter().flat_map(|it| it.values());
        let lists = roots.flat_map(|it| [&it["settings"], &it["metadata"]["settings"]]);
        let lists = Vec::from_iter(lists.filter_map(Value::as_object));
        if lists.is_empty() {
            return presets::take(self.settings, file, Source::File);
        }
        let is_setting = |key: &str| !["command_line", "cereal_class_version"].contains(&key);
        let mut entries = Vec::from_iter(lists.into_iter().flatten().filter(|it| is_setting(it.0)));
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
            self.settings.set_key(key, value, Source::File, place)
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

/// A file that gives `settings` back. `format` is `txt`, `json` or `xml`.
pub fn written(
    settings: &Settings,
    which: &[&Definition],
    format: &str,
    is_explained: bool,
) -> String {
    let which = which
        .iter()
        .copied()
        .filter(|it| settings.belongs_in_file(it));
    let described = || metadata::settings(settings, which.clone());
    let document = || json!({"rocprofiler-systems": {"settings": described()}});
    let line = |it: &Definition| {
        let (name, value) = (format!("{PREFIX}{}", it.name), settings.text(it.name));
        let help = if is_explained {
            format!("\n# {}\n", it.help)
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
        (keys.settings, keys.time_format) = (self.values(), self.text("TIME_FORMAT").into());
        if self.verbosity() >= 2 {
            self.print_assigned();
        }
        Ok(())
    }
}
