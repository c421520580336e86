//! Reads a file of settings, such as `kymo.toml`.
//!
//! Settings stand at the top, and each `[presets.NAME]` section defines a *preset*: a name for
//! several settings. The TOML is read with its positions, so that each value knows its line.

use std::collections::BTreeMap;
use std::path::Path;

use kymo_input::text::read_text;
use toml::de::{DeTable, DeValue};

use crate::settings::assignment::Assignment;
use crate::settings::table::{PRESET, Setting, normalised};

/// The limit on a file's size, so that naming a wrong file does not fill the memory.
const MAX_BYTES: u64 = 1 << 20;

/// The contents of one file of settings.
#[derive(Default)]
pub struct SettingsFile {
    /// The settings at the top, in the file's order.
    pub settings: Vec<Assignment>,
    /// The presets, by their normalised names.
    pub presets: BTreeMap<String, Preset>,
}

/// Settings that `--preset` chooses by one name.
#[derive(Default)]
pub struct Preset {
    /// What the preset is for.
    pub about: String,
    pub settings: Vec<Assignment>,
}

impl SettingsFile {
    pub fn read(path: &Path) -> Result<Self, String> {
        let name = path.display().to_string();
        tracing::debug!(file = name, "reading settings");
        let text = read_text(path, MAX_BYTES).map_err(|error| {
            format!("cannot read {name}: {error}. Name a file of settings, or use --no-config")
        })?;
        Self::parse(&text, Some(&name))
    }

    /// The file that defines Kymo's own presets.
    pub fn built_in() -> Self {
        Self::parse(include_str!("presets.toml"), None).expect("a test reads the built-in presets")
    }

    /// Reads `text`, which is from the file `name`, or is built in if that is `None`.
    pub fn parse(text: &str, name: Option<&str>) -> Result<Self, String> {
        let text = with_lower_case_booleans(text.replace("\r\n", "\n").replace('\r', "\n"));
        let reader = Reader {
            name,
            line_ends: text.match_indices('\n').map(|(offset, _)| offset).collect(),
        };
        let table = DeTable::parse(&text).map_err(|error| {
            let place = reader.place(error.span().unwrap_or_default().start);
            let cause = error.message();
            format!("{place}: {cause}. Write TOML, such as max-size = \"2G\"")
        })?;
        let mut file = Self::default();
        for entry in reader.entries(table.get_ref())? {
            match entry.value {
                DeValue::Table(presets) if normalised(entry.key) == "presets" => {
                    for section in reader.entries(presets)? {
                        let preset = reader.preset(&section)?;
                        file.presets.insert(normalised(section.key), preset);
                    }
                }
                _ => file.settings.push(entry.assignment()?),
            }
        }
        Ok(file)
    }

    /// All assignments in the file, with those inside presets.
    pub fn assignments(&self) -> impl Iterator<Item = &Assignment> {
        let in_presets = self.presets.values().flat_map(|preset| &preset.settings);
        in_presets.chain(&self.settings)
    }
}

/// TOML has no `True` or `FALSE`, though people write them. The parser's errors say where they are.
fn with_lower_case_booleans(mut text: String) -> String {
    let (_, errors) = DeTable::parse_recoverable(&text);
    let spans = Vec::from_iter(errors.iter().filter_map(toml::de::Error::span));
    for span in spans {
        if let Some(word) = text.get_mut(span)
            && matches!(word.to_lowercase().as_str(), "true" | "false")
        {
            word.make_ascii_lowercase();
        }
    }
    text
}

/// Walks the tables of one file, and knows where in the file each key stands.
struct Reader<'a> {
    /// The file's name, or `None` for the built-in presets.
    name: Option<&'a str>,
    /// The offset of each line feed.
    line_ends: Vec<usize>,
}

/// One key of a table, with its value.
struct Entry<'a> {
    key: &'a str,
    value: &'a DeValue<'a>,
    /// The file and line of the key.
    place: String,
}

impl Reader<'_> {
    /// Names the file and line of the byte at `offset`.
    fn place(&self, offset: usize) -> String {
        let line = 1 + self.line_ends.partition_point(|end| *end < offset);
        match self.name {
            Some(name) => format!("{name}:{line}"),
            None => "built in".into(),
        }
    }

    /// The entries of `table` in the file's order. Two spellings of one key are refused.
    fn entries<'a>(&self, table: &'a DeTable<'a>) -> Result<Vec<Entry<'a>>, String> {
        let mut pairs = Vec::from_iter(table);
        pairs.sort_by_key(|(key, _)| key.span().start);
        let mut places_by_key = BTreeMap::new();
        let mut entries = Vec::new();
        for (key, value) in pairs {
            let place = self.place(key.span().start);
            let key: &str = key.get_ref();
            if let Some(first) = places_by_key.insert(normalised(key), place.clone()) {
                return Err(format!("{place}: {key} is also set at {first}. Keep one"));
            }
            let value = value.get_ref();
            entries.push(Entry { key, value, place });
        }
        Ok(entries)
    }

    /// Reads one `[presets.NAME]` section.
    fn preset(&self, section: &Entry) -> Result<Preset, String> {
        let Entry { key, value, place } = section;
        let DeValue::Table(table) = value else {
            return Err(format!(
                "{place}: write a preset's settings under [presets.{key}]"
            ));
        };
        let mut preset = Preset::default();
        for entry in self.entries(table)? {
            match (normalised(entry.key).as_str(), entry.value) {
                ("about", DeValue::String(text)) => preset.about = text.trim().into(),
                (PRESET, _) => {
                    return Err(format!(
                        "{}: a preset cannot name another. Choose both, as in --preset A,B",
                        entry.place
                    ));
                }
                _ => preset.settings.push(entry.assignment()?),
            }
        }
        Ok(preset)
    }
}

impl Entry<'_> {
    fn assignment(&self) -> Result<Assignment, String> {
        let Self { key, value, place } = self;
        if value.is_table() {
            return Err(format!(
                "{place}: [{key}] is not a section. Put settings at the top, and presets under \
                 [presets.NAME]"
            ));
        }
        let setting = Setting::named(key).map_err(|error| format!("{place}: {error}"))?;
        let texts = match value {
            DeValue::Boolean(false) => Some(Vec::new()),
            DeValue::Boolean(true) if !setting.needs_no_value() => None,
            DeValue::Array(items) => items.iter().map(|item| text_of(item.get_ref())).collect(),
            single => text_of(single).map(|text| vec![text]),
        };
        match texts {
            Some(texts) => Assignment::from_texts(setting, &texts, place),
            None => Err(format!("{place}: {key} takes {}", setting.form())),
        }
    }
}

/// A TOML value as a flag would have it. `None` for the types that no flag takes.
fn text_of(value: &DeValue) -> Option<String> {
    match value {
        DeValue::String(text) => Some(text.to_string()),
        DeValue::Integer(digits) => {
            let number = i128::from_str_radix(digits.as_str(), digits.radix()).ok()?;
            Some(number.to_string())
        }
        DeValue::Float(number) => Some(number.as_str().into()),
        DeValue::Boolean(is_on) => Some(is_on.to_string()),
        DeValue::Datetime(_) | DeValue::Array(_) | DeValue::Table(_) => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each setting at the top of `text`, as `name=value@origin`.
    fn settings(text: &str) -> Vec<String> {
        let file = SettingsFile::parse(text, Some("f")).unwrap();
        let describe = |given: &Assignment| {
            format!(
                "{}={}@{}",
                given.setting.name(),
                given.value_text(),
                given.origin_text()
            )
        };
        file.settings.iter().map(describe).collect()
    }

    fn refusal(text: &str) -> String {
        SettingsFile::parse(text, Some("f")).err().unwrap()
    }

    #[test]
    fn settings_keep_their_order_and_lines_with_any_line_ends() {
        assert_eq!(
            settings("locks = true\r\n# note\rdelay = 1.5\nlibraries = ['a', 'b']"),
            ["locks=true@f:1", "delay=1.5@f:3", "libraries=a,b@f:4"]
        );
    }

    #[test]
    fn booleans_may_have_capitals_but_strings_keep_theirs() {
        assert_eq!(
            settings("locks = TRUE\nlibraries = 'True'\ndelay = False"),
            ["locks=true@f:1", "libraries=True@f:2", "delay=false@f:3"]
        );
    }

    #[test]
    fn integers_may_be_in_any_of_tomls_forms() {
        assert_eq!(
            settings("min-size = 0x40\nmin-instructions = 1_000"),
            ["min-size=64@f:1", "min-instructions=1000@f:2"]
        );
    }

    #[test]
    fn two_spellings_of_one_key_are_refused() {
        assert_eq!(
            refusal("max-size = 1\nMAX_SIZE = 2"),
            "f:2: MAX_SIZE is also set at f:1. Keep one"
        );
    }

    #[test]
    fn true_does_not_do_for_a_setting_that_needs_a_value() {
        assert_eq!(refusal("delay = true"), "f:1: delay takes S");
    }

    #[test]
    fn the_only_sections_are_presets_which_name_no_others() {
        assert!(refusal("[run]\nlocks = true").starts_with("f:1: [run] is not a section"));
        assert!(refusal("[presets.a]\npreset = 'b'").starts_with("f:2: a preset cannot name"));
        assert!(refusal("[presets]\nlocks = true").starts_with("f:2: write a preset's settings"));
    }

    #[test]
    fn every_built_in_preset_says_what_it_is_for_and_sets_something() {
        let presets = SettingsFile::built_in().presets;
        assert!(presets.contains_key("light"));
        for (name, preset) in presets {
            assert!(
                !preset.about.is_empty() && !preset.settings.is_empty(),
                "{name}"
            );
        }
    }
}
