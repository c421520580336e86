//! The settings and the presets: for the terminal, as JSON, and as the reference page.

use std::fmt::Write;

use serde_json::{Value, json};

use super::Resolved;
use super::file::{File, Preset};
use super::table::{Assignment, Setting};
use crate::output::{printable, quoted};

fn by_heading() -> Vec<(&'static str, Vec<Setting>)> {
    let all = Vec::from_iter(Setting::all());
    let groups = all.chunk_by(|a, b| a.heading() == b.heading());
    groups.map(|it| (it[0].heading(), it.into())).collect()
}

fn flags_of(preset: &Preset) -> String {
    let flags = preset.settings.iter().flat_map(Assignment::flags);
    Vec::from_iter(flags.map(|it| quoted(&it))).join(" ")
}

impl Resolved {
    fn assignment(&self, setting: Setting) -> Option<&Assignment> {
        self.assignments.iter().find(|it| it.setting == setting)
    }

    pub fn settings_text(&self) -> String {
        let mut text = String::new();
        for (heading, settings) in by_heading() {
            let _ = writeln!(text, "\n{heading}");
            for setting in settings {
                let default = setting.default().map(|it| format!(" [default: {it}]"));
                let (name, help) = (
                    setting.name(),
                    setting.help() + &default.unwrap_or_default(),
                );
                let _ = writeln!(text, "  {name:<24}{help}");
                if let Some(it) = self.assignment(setting) {
                    let value = printable(&format!("{} ({})", it.shown(), it.origin()));
                    let _ = writeln!(text, "    = {value}");
                }
            }
        }
        text.trim_start().into()
    }

    pub fn settings_json(&self) -> Value {
        let describe = |setting: Setting| {
            let assignment = self.assignment(setting);
            json!({
                "name": setting.name(), "variable": setting.variable(), "takes": setting.form(),
                "default": setting.default(), "help": setting.help(),
                "value": assignment.map(Assignment::shown), "origin": assignment.map(Assignment::origin),
            })
        };
        json!({"settings": Value::from_iter(Setting::all().map(describe))})
    }

    pub fn presets_text(&self) -> String {
        let row = |(name, it): (&String, &Preset)| {
            printable(&format!("{name:<10} {:<44} {}", it.about, flags_of(it))) + "\n"
        };
        self.presets.iter().map(row).collect()
    }

    pub fn presets_json(&self) -> Value {
        let describe = |(name, it): (&String, &Preset)| {
            let settings = it.settings.iter().map(|it| (it.setting.name(), it.shown()));
            json!({"name": name, "about": it.about, "settings": Value::from_iter(settings)})
        };
        json!({"presets": Value::from_iter(self.presets.iter().map(describe))})
    }
}

/// `docs/settings.md`
pub fn reference_page() -> String {
    let mut page = String::from(
        "<!-- Written by `kymo generate reference`. -->\n# Settings\n\n\
         Each is a flag of `run` and `attach` (`--max-size 2G`), a key in `kymo.toml` (`max-size = \"2G\"`) and a variable.\n\
         [configuration.md](configuration.md) says which one wins.\n",
    );
    for (heading, settings) in by_heading() {
        let title = heading.split(" (").next().unwrap_or(heading);
        let _ = writeln!(
            page,
            "\n## {title}\n\n| Key | Variable | Takes | Meaning |\n|---|---|---|---|"
        );
        for it in settings {
            let default = it
                .default()
                .map(|it| format!(" [default: {it}]"))
                .unwrap_or_default();
            let (name, variable, help) = (it.name(), it.variable(), it.help().replace('|', r"\|"));
            let _ = writeln!(
                page,
                "| `{name}` | `{variable}` | {} | {help}{default} |",
                it.form()
            );
        }
    }
    page += "\n## Presets\n\n| Name | For | Stands for |\n|---|---|---|\n";
    for (name, it) in File::built_in().presets {
        let _ = writeln!(page, "| `{name}` | {} | `{}` |", it.about, flags_of(&it));
    }
    page
}
