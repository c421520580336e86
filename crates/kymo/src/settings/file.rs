//! Reads a `kymo.toml`.

use std::collections::BTreeMap;
use std::path::Path;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::table::{Assignment, Setting, normalised};

const MAX_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub struct File {
    pub settings: Vec<Assignment>,
    pub presets: BTreeMap<String, Preset>,
}

#[derive(Default)]
pub struct Preset {
    pub about: String,
    pub settings: Vec<Assignment>,
}

impl File {
    pub fn read(path: &Path) -> Result<Self, String> {
        let name = path.display();
        let text = kymo_store::text::read_text(path, MAX_BYTES).map_err(|error| {
            format!("cannot read {name}: {error}. Name a file of settings, or use --no-config")
        })?;
        Self::parse(&text, &|line| format!("{name}:{line}"))
    }

    pub fn built_in() -> Self {
        Self::parse(include_str!("presets.toml"), &|_| "built in".into())
            .expect("a test lists them")
    }

    /// `place` names a line.
    fn parse(text: &str, place: &dyn Fn(usize) -> String) -> Result<Self, String> {
        let text = with_plain_booleans(text.replace("\r\n", "\n").replace('\r', "\n"));
        let line_ends = Vec::from_iter(text.match_indices('\n').map(|(offset, _)| offset));
        let line_at = |offset| 1 + line_ends.partition_point(|end| *end < offset);
        let reader = Reader(&|offset| place(line_at(offset)));
        let table = DeTable::parse(&text).map_err(|error| {
            let place = reader.0(error.span().unwrap_or_default().start);
            format!(
                "{place}: {}. Write TOML, such as max-size = \"2G\"",
                error.message()
            )
        })?;
        let mut file = Self::default();
        for entry in reader.entries(table.get_ref())? {
            match entry.value {
                DeValue::Table(presets) if normalised(entry.key) == "presets" => {
                    for preset in reader.entries(presets)? {
                        file.presets
                            .insert(normalised(preset.key), reader.preset(&preset)?);
                    }
                }
                _ => file.settings.push(entry.assignment()?),
            }
        }
        Ok(file)
    }

    pub fn assignments(&self) -> impl Iterator<Item = &Assignment> {
        self.presets
            .values()
            .flat_map(|it| &it.settings)
            .chain(&self.settings)
    }
}

/// TOML has no `True` or `FALSE`, though people write them. The parser says where they are.
fn with_plain_booleans(mut text: String) -> String {
    let (_, errors) = DeTable::parse_recoverable(&text);
    for span in Vec::from_iter(errors.iter().filter_map(toml::de::Error::span)) {
        let is_boolean = |word: &&mut str| matches!(&*word.to_lowercase(), "true" | "false");
        text.get_mut(span)
            .filter(is_boolean)
            .into_iter()
            .for_each(str::make_ascii_lowercase);
    }
    text
}

/// It names the place of an offset.
struct Reader<'a>(&'a dyn Fn(usize) -> String);

struct Entry<'a> {
    key: &'a str,
    value: &'a DeValue<'a>,
    place: String,
}

impl Reader<'_> {
    /// In the file's order.
    fn entries<'a>(&self, table: &'a DeTable<'a>) -> Result<Vec<Entry<'a>>, String> {
        let mut pairs = Vec::from_iter(table);
        pairs.sort_by_key(|(key, _)| key.span().start);
        let mut seen = BTreeMap::new();
        let entry = |(key, value): (&'a Spanned<std::borrow::Cow<'a, str>>, &'a Spanned<_>)| {
            let (place, key) = (self.0(key.span().start), &**key.get_ref());
            match seen.insert(normalised(key), place.clone()) {
                Some(first) => Err(format!("{place}: {key} is also set at {first}. Keep one")),
                None => Ok(Entry {
                    key,
                    value: value.get_ref(),
                    place,
                }),
            }
        };
        pairs.into_iter().map(entry).collect()
    }

    fn preset(&self, Entry { key, value, place }: &Entry) -> Result<Preset, String> {
        let DeValue::Table(table) = value else {
            return Err(format!(
                "{place}: write a preset's settings under [presets.{key}]"
            ));
        };
        let mut preset = Preset::default();
        for entry in self.entries(table)? {
            match (&*normalised(entry.key), entry.value) {
                ("about", DeValue::String(text)) => preset.about = text.trim().into(),
                ("preset", _) => {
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
                "{place}: [{key}] is not a section. Put settings at the top, and presets under [presets.NAME]"
            ));
        }
        let setting = Setting::named(key).map_err(|error| format!("{place}: {error}"))?;
        let texts = match value {
            DeValue::Boolean(false) => Some(Vec::new()),
            DeValue::Boolean(true) if !setting.is_switch() => None,
            DeValue::Array(items) => items.iter().map(|it| text_of(it.get_ref())).collect(),
            one => text_of(one).map(|text| vec![text]),
        };
        let texts = texts.ok_or_else(|| format!("{place}: {key} takes {}", setting.form()))?;
        setting.assign(&texts, place)
    }
}

fn text_of(value: &DeValue) -> Option<String> {
    match value {
        DeValue::String(text) => Some(text.to_string()),
        DeValue::Integer(it) => Some(
            i128::from_str_radix(it.as_str(), it.radix())
                .ok()?
                .to_string(),
        ),
        DeValue::Float(number) => Some(number.as_str().into()),
        DeValue::Boolean(is_on) => Some(is_on.to_string()),
        DeValue::Datetime(_) | DeValue::Array(_) | DeValue::Table(_) => None,
    }
}
