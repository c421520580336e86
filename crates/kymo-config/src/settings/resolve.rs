//! Decides which source of settings wins.
//!
//! The sources are layers, and a later one overrides an earlier: the user's file, the project's
//! file, the `KYMO_*` variables, and the command line. The chosen presets are further layers, just
//! below the last source that chooses any.

use std::collections::BTreeMap;
use std::ffi::OsString;

use clap::{Command, FromArgMatches};
use kymo_report::terminal::{Usage, quoted, say, warn};

use crate::flags::sources::SourceFlags;
use crate::job::place::Job;
use crate::settings::assignment::Assignment;
use crate::settings::file::{Preset, SettingsFile};
use crate::settings::found;
use crate::settings::locations::{path_in_variable, users_file};
use crate::settings::table::{PRESET, Setting, normalised};
use crate::settings::variables::{self, CONFIG_VARIABLE};

/// The assignments of one source.
type Layer = Vec<Assignment>;

/// The settings that win, out of all sources.
#[derive(Default)]
pub struct ResolvedSettings {
    /// At most one assignment for each setting.
    pub(crate) assignments: Vec<Assignment>,
    /// Every preset that is built in or in a file, by name.
    pub(crate) presets: BTreeMap<String, Preset>,
    warnings: Vec<String>,
}

impl ResolvedSettings {
    /// Resolves the settings for the command line `words`, which `definition` describes.
    /// Commands other than `run` and `attach` have none.
    pub fn for_command_line(definition: Command, words: &[OsString]) -> Result<Self, Usage> {
        // A flag may require what only a file has, so this parse cannot be strict. The caller's is.
        let matches = definition.ignore_errors(true).try_get_matches_from(words);
        let matches = matches.unwrap_or_default();
        let Some(("run" | "attach", matches)) = matches.subcommand() else {
            return Ok(Self::default());
        };
        let Ok(sources) = SourceFlags::from_arg_matches(matches) else {
            return Ok(Self::default());
        };
        let given = |setting| Assignment::from_command_line(setting, matches);
        Self::read(&sources, Setting::all().filter_map(given).collect()).map_err(Usage)
    }

    /// Resolves the settings for a command that has no other settings among its flags.
    pub fn for_sources(sources: &SourceFlags) -> Result<Self, Usage> {
        let mut command_line = Vec::new();
        if !sources.preset.is_empty() {
            command_line.push(Assignment {
                setting: Setting::named(PRESET).map_err(Usage)?,
                values: Some(sources.preset.iter().map(Into::into).collect()),
                origin: None,
            });
        }
        Self::read(sources, command_line).map_err(Usage)
    }

    /// Reads the files and the variables, and puts `command_line` on top.
    fn read(sources: &SourceFlags, command_line: Layer) -> Result<Self, String> {
        let mut warnings = Vec::new();
        let mut files = vec![SettingsFile::built_in()];
        let mut from_variables = Vec::new();
        if !sources.no_config {
            if let Some(path) = users_file() {
                files.push(SettingsFile::read(&path)?);
            }
            let named = sources.config.clone().or(path_in_variable(CONFIG_VARIABLE));
            files.push(match named {
                Some(path) => SettingsFile::read(&path)?,
                None => found::read(&mut warnings)?,
            });
            from_variables = variables::read(std::env::vars_os(), &mut warnings)?;
        }
        let resolved = Self::combine(files, vec![from_variables, command_line])?;
        Ok(Self {
            warnings,
            ..resolved
        })
    }

    /// Applies `files` and then `upper_layers` in order, with the presets that they choose.
    fn combine(files: Vec<SettingsFile>, upper_layers: Vec<Layer>) -> Result<Self, String> {
        let mut resolved = Self::default();
        let mut layers = Vec::new();
        for file in files {
            resolved.presets.extend(file.presets);
            layers.push(file.settings);
        }
        layers.extend(upper_layers);

        for index in (0..layers.len()).rev() {
            if let Some(choice) = layers[index].iter().find(|given| given.setting.is_preset()) {
                let preset_layers = resolved.preset_layers(choice)?;
                layers.splice(index..index, preset_layers);
                break;
            }
        }
        for layer in layers {
            resolved.apply(layer)?;
        }
        Ok(resolved)
    }

    /// A layer for each preset that `choice` names.
    fn preset_layers(&self, choice: &Assignment) -> Result<Vec<Layer>, String> {
        let mut layers = Vec::new();
        for name in choice.values.iter().flatten() {
            let name = normalised(&name.to_string_lossy());
            let Some(preset) = self.presets.get(&name) else {
                return Err(self.no_such_preset(&name, choice));
            };
            let mut layer = preset.settings.clone();
            for assignment in &mut layer {
                assignment.origin = Some(format!("preset {name}, {}", assignment.origin_text()));
            }
            layers.push(layer);
        }
        Ok(layers)
    }

    fn no_such_preset(&self, name: &str, choice: &Assignment) -> String {
        let near = kymo_input::nearest(name, self.presets.keys().map(String::as_str));
        let cause = format!(
            "there is no preset {name:?}. The nearest is {near}; `kymo list presets` has all"
        );
        match &choice.origin {
            Some(origin) => format!("{origin}: {cause}"),
            None => cause,
        }
    }

    /// Puts `layer` on top. Each of its settings replaces the same one from below, and those that
    /// it cannot be used with.
    fn apply(&mut self, layer: Layer) -> Result<(), String> {
        for new in &layer {
            // A conflict within the command line is left for clap to report.
            let is_rival =
                |other: &&Assignment| other.origin.is_some() && new.conflicts_with(other);
            if let Some(rival) = layer.iter().find(is_rival) {
                return Err(format!(
                    "{} ({}) cannot be used with {} ({}). Keep one",
                    new.setting.name(),
                    new.origin_text(),
                    rival.setting.name(),
                    rival.origin_text()
                ));
            }
            self.assignments
                .retain(|old| old.setting != new.setting && !old.conflicts_with(new));
        }
        self.assignments.extend(layer);
        Ok(())
    }

    /// The assignments that affect a recording. Presets have already become their settings.
    fn in_force(&self) -> impl Iterator<Item = &Assignment> {
        let all = self.assignments.iter();
        all.filter(|assignment| assignment.is_on() && !assignment.setting.is_preset())
    }

    /// The assignments in force that are not on the command line.
    fn added(&self) -> impl Iterator<Item = &Assignment> {
        self.in_force()
            .filter(|assignment| assignment.origin.is_some())
    }

    /// The flags that files, variables and presets add to the command line.
    pub fn added_flags(&self) -> Vec<OsString> {
        self.added().flat_map(Assignment::flags).collect()
    }

    /// The flags that would give the same settings without any file or variable.
    pub fn all_flags(&self) -> Vec<OsString> {
        self.in_force().flat_map(Assignment::flags).collect()
    }

    /// Prints the warnings about skipped files and misspelled variables.
    pub fn print_warnings(&self) {
        for warning in &self.warnings {
            warn(warning);
        }
    }

    /// Names the settings that are not on the command line, so that no forgotten file or variable
    /// changes a recording unseen. In a parallel job, only the first rank does.
    pub fn announce(&self) {
        if Job::find().is_some_and(|job| job.rank > 0) {
            return;
        }
        self.print_warnings();
        let mut descriptions = Vec::new();
        for assignment in self.added() {
            let flags = Vec::from_iter(assignment.flags().iter().map(|flag| quoted(flag)));
            descriptions.push(format!(
                "{} ({})",
                flags.join(" "),
                assignment.origin_text()
            ));
        }
        if !descriptions.is_empty() {
            say(format_args!("using {}", descriptions.join(", ")));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::table::TABLE;

    /// Resolves the built-in presets, then `files`, and then `command_line`.
    fn resolve(files: &[&str], command_line: &str) -> Result<ResolvedSettings, String> {
        let mut parsed = vec![SettingsFile::built_in()];
        for text in files {
            parsed.push(SettingsFile::parse(text, Some("f")).unwrap());
        }
        let matches = TABLE
            .clone()
            .try_get_matches_from(command_line.split_whitespace())
            .unwrap();
        let given = |setting| Assignment::from_command_line(setting, &matches);
        ResolvedSettings::combine(parsed, vec![Setting::all().filter_map(given).collect()])
    }

    fn flags(files: &[&str], command_line: &str) -> Vec<OsString> {
        resolve(files, command_line).unwrap().all_flags()
    }

    #[test]
    fn a_later_source_replaces_a_whole_list() {
        let files = ["libraries = ['a', 'b']\nlocks = true", "libraries = 'c'"];
        assert_eq!(flags(&files, ""), ["--locks", "--libraries=c"]);
        assert_eq!(flags(&files, "--libraries d"), ["--locks", "--libraries=d"]);
    }

    #[test]
    fn false_turns_off_what_an_earlier_source_has_set() {
        assert!(flags(&["delay = 3", "delay = false"], "").is_empty());
    }

    #[test]
    fn a_setting_displaces_earlier_ones_that_it_conflicts_with() {
        assert_eq!(
            flags(&["delay = 3\nduration = 1"], "--period 1:2"),
            ["--period=1:2"]
        );
        assert_eq!(flags(&["delay = 3", "period = false"], ""), ["--delay=3"]);
    }

    #[test]
    fn a_conflict_within_one_file_is_refused() {
        assert_eq!(
            resolve(&["delay = 3\nperiod = '1:2'"], "").err().unwrap(),
            "delay (f:1) cannot be used with period (f:2). Keep one"
        );
    }

    #[test]
    fn a_preset_beats_earlier_sources_and_loses_to_the_one_that_chooses_it() {
        assert_eq!(
            flags(&["frequency = 7"], "--preset light"),
            ["--frequency=100"]
        );
        assert_eq!(
            flags(&["frequency = 7\npreset = 'light'"], ""),
            ["--frequency=7"]
        );
    }

    #[test]
    fn only_the_last_choice_of_presets_counts() {
        assert_eq!(
            flags(&["preset = 'threads'"], "--preset gpu"),
            ["--launch-stacks"]
        );
        assert!(flags(&["preset = 'threads'", "preset = false"], "").is_empty());
    }

    #[test]
    fn a_file_may_redefine_a_built_in_preset() {
        let resolved = resolve(&["[presets.Light]\nfrequency = 5"], "--preset light").unwrap();
        assert_eq!(resolved.all_flags(), ["--frequency=5"]);
        assert_eq!(resolved.assignments[0].origin_text(), "preset light, f:2");
    }

    #[test]
    fn an_unknown_preset_is_told_the_nearest() {
        let refusal = resolve(&["preset = 'lite'"], "").err().unwrap();
        assert!(refusal.starts_with("f:1: there is no preset \"lite\". The nearest is light;"));
    }

    #[test]
    fn the_command_lines_own_flags_are_not_added_again() {
        let resolved = resolve(&["locks = true"], "--torch").unwrap();
        assert_eq!(resolved.added_flags(), ["--locks"]);
        assert_eq!(resolved.all_flags(), ["--locks", "--torch"]);
    }
}
