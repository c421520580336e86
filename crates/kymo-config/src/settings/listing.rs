//! Lists the settings and the presets: as text and JSON for `kymo list`, and as the reference page
//! `docs/settings.md`. Scripts rely on the keys of the JSON.

use kymo_report::columns::{self, Column};
use kymo_report::terminal::{printable, quoted};
use serde_json::{Value, json};

use crate::settings::assignment::Assignment;
use crate::settings::file::{Preset, SettingsFile};
use crate::settings::resolve::ResolvedSettings;
use crate::settings::table::Setting;

/// The columns of a setting's name and its help.
const SETTING_COLUMNS: [Column; 2] = [Column::left(24).after(2), Column::UNPADDED];
/// The columns of a preset's name, its purpose and its flags.
const PRESET_COLUMNS: [Column; 3] = [
    Column::left(10),
    Column::left(44).after(1),
    Column::UNPADDED.after(1),
];
const REFERENCE_OPENING: &str = "\
<!-- Written by `kymo generate reference`. -->
# Settings

Each is a flag of `run` and `attach` (`--max-size 2G`), a key in `kymo.toml` (`max-size = \"2G\"`) and a variable.
[configuration.md](configuration.md) says which one wins.
";

/// Every setting with its help, and with its value and origin if a source has set it.
pub fn settings_text(resolved: &ResolvedSettings) -> String {
    let mut text = String::new();
    for group in groups_by_heading() {
        text += &format!("\n{}\n", group[0].heading());
        for setting in group {
            text += &columns::line(
                &SETTING_COLUMNS,
                [setting.name(), &help_with_default(setting)],
            );
            if let Some(given) = assignment_of(resolved, setting) {
                let value = format!("{} ({})", given.value_text(), given.origin_text());
                text += &format!("    = {}\n", printable(&value));
            }
        }
    }
    text.trim_start().into()
}

/// The contents of [`settings_text`], as JSON.
pub fn settings_json(resolved: &ResolvedSettings) -> Value {
    let mut settings = Vec::new();
    for setting in Setting::all() {
        let given = assignment_of(resolved, setting);
        settings.push(json!({
            "name": setting.name(),
            "variable": setting.variable(),
            "takes": setting.form(),
            "default": setting.default(),
            "help": setting.help(),
            "value": given.map(Assignment::value_text),
            "origin": given.map(Assignment::origin_text),
        }));
    }
    json!({"settings": settings})
}

/// Every preset with its purpose, and the flags that it stands for.
pub fn presets_text(resolved: &ResolvedSettings) -> String {
    let mut text = String::new();
    for (name, preset) in &resolved.presets {
        text += &columns::line(&PRESET_COLUMNS, [name, &preset.about, &flags_of(preset)]);
    }
    text
}

/// The contents of [`presets_text`], as JSON.
pub fn presets_json(resolved: &ResolvedSettings) -> Value {
    let mut presets = Vec::new();
    for (name, preset) in &resolved.presets {
        let pairs = preset.settings.iter();
        let settings = pairs.map(|given| (given.setting.name(), given.value_text()));
        presets.push(json!({
            "name": name,
            "about": preset.about,
            "settings": Value::from_iter(settings),
        }));
    }
    json!({"presets": presets})
}

/// The Markdown of `docs/settings.md`.
pub fn reference_page() -> String {
    let mut page = String::from(REFERENCE_OPENING);
    for group in groups_by_heading() {
        let heading = group[0].heading();
        let title = heading.split_once(" (").map_or(heading, |(title, _)| title);
        page +=
            &format!("\n## {title}\n\n| Key | Variable | Takes | Meaning |\n|---|---|---|---|\n");
        for setting in group {
            page += &format!(
                "| `{}` | `{}` | {} | {} |\n",
                setting.name(),
                setting.variable(),
                setting.form(),
                help_with_default(setting).replace('|', r"\|")
            );
        }
    }
    page += "\n## Presets\n\n| Name | For | Stands for |\n|---|---|---|\n";
    for (name, preset) in SettingsFile::built_in().presets {
        page += &format!(
            "| `{name}` | {} | `{}` |\n",
            preset.about,
            flags_of(&preset)
        );
    }
    page
}

/// The settings, in groups that share a heading of the help text. No group is empty.
fn groups_by_heading() -> Vec<Vec<Setting>> {
    let settings = Vec::from_iter(Setting::all());
    let groups = settings.chunk_by(|a, b| a.heading() == b.heading());
    groups.map(Vec::from).collect()
}

fn help_with_default(setting: Setting) -> String {
    match setting.default() {
        Some(default) => format!("{} [default: {default}]", setting.help()),
        None => setting.help(),
    }
}

fn assignment_of(resolved: &ResolvedSettings, setting: Setting) -> Option<&Assignment> {
    let mut assignments = resolved.assignments.iter();
    assignments.find(|assignment| assignment.setting == setting)
}

fn flags_of(preset: &Preset) -> String {
    let flags = preset.settings.iter().flat_map(Assignment::flags);
    Vec::from_iter(flags.map(|flag| quoted(&flag))).join(" ")
}
