//! Settings from files, variables and presets. Each becomes the flag of its name.

mod file;
mod found;
pub mod listing;
mod table;
mod variables;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Command, FromArgMatches};
use file::{File, Preset};
use kymo_record::Job;
use table::{Assignment, PRESET, Setting};

use crate::output::{Usage, quoted, say};

#[derive(clap::Args)]
#[group(id = "sources")]
#[command(
    next_help_heading = "Settings (an option such as --max-size is also a key in kymo.toml, and KYMO_MAX_SIZE)"
)]
pub struct Sources {
    /// Start from these named settings. See `kymo list presets`
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    preset: Vec<String>,
    /// Read this file in place of ./kymo.toml [default: $KYMO_CONFIG]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Take no settings from files or variables
    #[arg(long, conflicts_with = "config")]
    no_config: bool,
}

/// What all sources come to.
#[derive(Default)]
pub struct Resolved {
    /// At most one for each setting.
    assignments: Vec<Assignment>,
    presets: BTreeMap<String, Preset>,
    warnings: Vec<String>,
}

fn variable_path(name: &str) -> Option<PathBuf> {
    std::env::var_os(name)
        .filter(|it| !it.is_empty())
        .map(PathBuf::from)
}

pub use kymo_config::users_folder;

fn users_file() -> Option<PathBuf> {
    Some(users_folder()?.join(found::FILE_NAME)).filter(|it| it.is_file())
}

fn is_preset(assignment: &Assignment) -> bool {
    assignment.setting.name() == PRESET
}

impl Sources {
    /// For a command that has no other settings among its flags.
    pub fn resolve(&self) -> Result<Resolved, Usage> {
        let choice = Assignment {
            setting: Setting::named(PRESET).map_err(Usage)?,
            values: Some(self.preset.iter().map(Into::into).collect()),
            origin: None,
        };
        self.under(Vec::from_iter((!self.preset.is_empty()).then_some(choice)))
    }

    fn under(&self, flags: Vec<Assignment>) -> Result<Resolved, Usage> {
        let mut resolved = Resolved::default();
        resolved.read(self, flags).map_err(Usage)?;
        Ok(resolved)
    }
}

impl Resolved {
    /// For the whole command line `words`, which `all` defines. Nothing, unless its command has settings.
    pub fn of(all: Command, words: &[OsString]) -> Result<Self, Usage> {
        // A flag may require what a file has, so this reading cannot be strict. The next one is.
        let matches = all
            .ignore_errors(true)
            .try_get_matches_from(words)
            .unwrap_or_default();
        let Some(("run" | "attach", matches)) = matches.subcommand() else {
            return Ok(Self::default());
        };
        let flags = Setting::all()
            .filter_map(|it| it.given_in(matches))
            .collect();
        Sources::from_arg_matches(matches)
            .map_or_else(|_| Ok(Self::default()), |it| it.under(flags))
    }

    fn read(&mut self, sources: &Sources, flags: Vec<Assignment>) -> Result<(), String> {
        let (mut files, mut from_variables) = (vec![File::built_in()], Vec::new());
        if !sources.no_config {
            files.extend(users_file().map(|path| File::read(&path)).transpose()?);
            let named = sources.config.clone();
            files.push(match named.or(variable_path(variables::CONFIG_VARIABLE)) {
                Some(path) => File::read(&path)?,
                None => found::read(&mut self.warnings)?,
            });
            from_variables = variables::read(&mut self.warnings)?;
        }
        let mut layers = Vec::new();
        for file in files {
            self.presets.extend(file.presets);
            layers.push(file.settings);
        }
        layers.extend([from_variables, flags]);

        // Presets lie just below the last source that chooses any.
        let choice = layers.iter().enumerate().rev().find_map(|(index, layer)| {
            Some((index, layer.iter().find(|it| is_preset(it))?.clone()))
        });
        if let Some((index, choice)) = choice {
            layers.splice(index..index, self.chosen_presets(&choice)?);
        }
        layers
            .into_iter()
            .try_for_each(|layer| self.lay_over(layer))
    }

    fn chosen_presets(&self, choice: &Assignment) -> Result<Vec<Vec<Assignment>>, String> {
        let settings_of = |name: &OsString| {
            let name = table::normalised(&name.to_string_lossy());
            let preset = self.presets.get(&name).ok_or_else(|| {
                let near = kymo_store::nearest(&name, self.presets.keys().map(String::as_str));
                let place = choice.origin.as_ref().map(|it| format!("{it}: ")).unwrap_or_default();
                format!("{place}there is no preset {name:?}. The nearest is {near}; `kymo list presets` has all")
            })?;
            let named = |it: &Assignment| Assignment {
                origin: Some(format!("preset {name}, {}", it.origin())),
                ..it.clone()
            };
            Ok(preset.settings.iter().map(named).collect())
        };
        choice.values.iter().flatten().map(settings_of).collect()
    }

    /// A setting replaces the same one from below, and those that it cannot be used with.
    fn lay_over(&mut self, layer: Vec<Assignment>) -> Result<(), String> {
        let clash = |a: &Assignment, b: &Assignment| {
            a.values.is_some() && b.values.is_some() && a.setting.conflicts_with(b.setting)
        };
        for new in &layer {
            // clap says it of flags.
            if let Some(other) = layer
                .iter()
                .find(|it| it.origin.is_some() && clash(new, it))
            {
                let [new, other] =
                    [new, other].map(|it| format!("{} ({})", it.setting.name(), it.origin()));
                return Err(format!("{new} cannot be used with {other}. Keep one"));
            }
            self.assignments
                .retain(|old| old.setting != new.setting && !clash(old, new));
        }
        self.assignments.extend(layer);
        Ok(())
    }

    fn in_force(&self) -> impl Iterator<Item = &Assignment> {
        self.assignments
            .iter()
            .filter(|it| it.values.is_some() && !is_preset(it))
    }

    /// The flags that the command line lacks.
    pub fn added_flags(&self) -> impl Iterator<Item = OsString> {
        self.in_force()
            .filter(|it| it.origin.is_some())
            .flat_map(Assignment::flags)
    }

    /// Those that give the same settings where there are no files or variables.
    pub fn all_flags(&self) -> Vec<OsString> {
        self.in_force().flat_map(Assignment::flags).collect()
    }

    pub fn warn(&self) {
        self.warnings
            .iter()
            .for_each(|warning| say(format_args!("warning: {warning}")));
    }

    /// So that no forgotten file or variable changes a recording unseen. One rank speaks for a job.
    pub fn announce(&self) {
        if Job::find().is_some_and(|job| job.rank > 0) {
            return;
        }
        self.warn();
        let added = Vec::from_iter(self.in_force().filter_map(|it| {
            let flags = Vec::from_iter(it.flags().iter().map(|flag| quoted(flag)));
            Some(format!("{} ({})", flags.join(" "), it.origin.as_ref()?))
        }));
        if !added.is_empty() {
            say(format_args!("using {}", added.join(", ")));
        }
    }
}
