//! The table of settings. Each setting is a flag of `kymo run`, and all that is known of it here
//! (name, help, default, choices, conflicts) is read from clap's definition of that flag.

use std::sync::LazyLock;

use clap::{Arg, ArgAction, Args, Command, ValueHint};

use crate::flags::recording::RecordingFlags;

/// The name of the setting that chooses presets.
pub const PRESET: &str = "preset";
pub const VARIABLE_PREFIX: &str = "KYMO_";
/// The flags that are no settings, as they say what to do or where the settings are.
const FLAGS_ONLY: [&str; 4] = ["config", "no-config", "simulate", "help"];

/// clap's definition of the flags.
pub static TABLE: LazyLock<Command> = LazyLock::new(|| {
    let mut command = RecordingFlags::augment_args(Command::new("kymo"));
    command.build();
    command.no_binary_name(true)
});

/// Something that a flag, a key in `kymo.toml` and a `KYMO_*` variable can all set.
#[derive(Clone, Copy, PartialEq)]
pub struct Setting(&'static Arg);

/// How many values a setting takes.
#[derive(Clone, Copy, PartialEq)]
pub enum Arity {
    /// No value, as for `--locks`.
    Switch,
    /// One value or none, as for `--functions[=REGEX]`.
    Optional,
    One,
    Several,
}

/// The form in which all names are compared: in lower case, and with dashes between words.
pub fn normalised(name: &str) -> String {
    let bare = name.trim().trim_start_matches('-');
    bare.to_lowercase().replace(['_', ' '], "-")
}

impl Setting {
    /// Every setting, in the order of the help text.
    pub fn all() -> impl Iterator<Item = Self> {
        let flags = TABLE.get_arguments().map(Self);
        flags.filter(|flag| !FLAGS_ONLY.contains(&flag.name()))
    }

    /// Finds a setting by any spelling of its name. The error names the nearest one.
    pub fn named(name: &str) -> Result<Self, String> {
        let wanted = normalised(name);
        if let Some(setting) = Self::all().find(|setting| setting.name() == wanted) {
            return Ok(setting);
        }
        if FLAGS_ONLY.contains(&wanted.as_str()) {
            return Err(format!(
                "{wanted} is not a setting. Give --{wanted} on the command line"
            ));
        }
        let near = kymo_input::nearest(&wanted, Self::all().map(Self::name));
        Err(format!(
            "there is no setting {name:?}. The nearest is {near}; `kymo list settings` has all"
        ))
    }

    /// The key in a file, which is the flag without its dashes.
    pub fn name(self) -> &'static str {
        self.0.get_long().unwrap_or_default()
    }

    /// The name under which clap keeps the flag's values.
    pub fn clap_id(self) -> &'static str {
        self.0.get_id().as_str()
    }

    /// The name of the environment variable.
    pub fn variable(self) -> String {
        let name = self.name().to_uppercase().replace('-', "_");
        format!("{VARIABLE_PREFIX}{name}")
    }

    /// The heading that the flag has in the help text.
    pub fn heading(self) -> &'static str {
        self.0.get_help_heading().unwrap_or("Recording")
    }

    pub fn help(self) -> String {
        let help = self.0.get_help();
        help.map(ToString::to_string).unwrap_or_default()
    }

    /// The default, where that is one fixed value. Other defaults are described in the help.
    pub fn default(self) -> Option<&'static str> {
        if self.arity() == Arity::Switch {
            return None;
        }
        self.0.get_default_values().first()?.to_str()
    }

    /// What the setting takes, in words, such as `true, false or REGEX`.
    pub fn form(self) -> String {
        let choices = self.choices();
        let value = if choices.is_empty() {
            self.value_name().into()
        } else {
            choices.join(", ")
        };
        match self.arity() {
            Arity::Switch => "true or false".into(),
            Arity::Optional => format!("true, false or {value}"),
            Arity::One => value,
            Arity::Several => format!("list of {}", value.trim_end_matches(",...")),
        }
    }

    pub fn arity(self) -> Arity {
        let may_lack_value = self
            .0
            .get_num_args()
            .is_some_and(|count| count.min_values() == 0);
        match self.0.get_action() {
            ArgAction::SetTrue => Arity::Switch,
            ArgAction::Append => Arity::Several,
            _ if may_lack_value => Arity::Optional,
            _ => Arity::One,
        }
    }

    /// Whether the setting can be turned on without a value.
    pub fn needs_no_value(self) -> bool {
        matches!(self.arity(), Arity::Switch | Arity::Optional)
    }

    pub fn is_path(self) -> bool {
        self.0.get_value_hint() == ValueHint::AnyPath
    }

    pub fn is_pattern(self) -> bool {
        self.value_name() == "REGEX"
    }

    pub fn is_preset(self) -> bool {
        self.name() == PRESET
    }

    /// The character that parts several values in one word, if the flag has one.
    pub fn delimiter(self) -> Option<char> {
        self.0.get_value_delimiter()
    }

    /// The values that the setting allows. Empty if they are not a fixed list.
    pub fn choices(self) -> Vec<String> {
        let values = self.0.get_possible_values();
        values.iter().map(|value| value.get_name().into()).collect()
    }

    /// Whether the two settings cannot be used together. Either flag may declare that.
    pub fn conflicts_with(self, other: Self) -> bool {
        TABLE.get_arg_conflicts_with(self.0).contains(&other.0)
            || TABLE.get_arg_conflicts_with(other.0).contains(&self.0)
    }

    /// The value's placeholder in the help text, such as `SIZE`.
    fn value_name(self) -> &'static str {
        match self.0.get_value_names() {
            Some([name, ..]) => name.as_str(),
            _ => "",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn setting(name: &str) -> Setting {
        Setting::named(name).unwrap()
    }

    #[test]
    fn a_name_may_be_spelled_as_a_flag_or_a_variable() {
        for name in ["--max-size", "MAX_SIZE", " Max Size "] {
            assert_eq!(setting(name).variable(), "KYMO_MAX_SIZE");
        }
    }

    #[test]
    fn an_unknown_name_is_told_the_nearest_or_that_it_is_only_a_flag() {
        let refusal = |name| Setting::named(name).err().unwrap();
        assert!(refusal("freqency").contains("The nearest is frequency;"));
        assert!(refusal("simulate").ends_with("Give --simulate on the command line"));
    }

    #[test]
    fn each_arity_has_its_own_words() {
        assert_eq!(setting("locks").form(), "true or false");
        assert_eq!(setting("functions").form(), "true, false or REGEX");
        assert_eq!(setting("clock").form(), "wall, cpu");
        assert_eq!(setting("cpu-counters").form(), "list of EVENT");
    }

    #[test]
    fn a_conflict_holds_both_ways() {
        assert!(setting("budget").conflicts_with(setting("coverage")));
        assert!(setting("coverage").conflicts_with(setting("budget")));
        assert!(!setting("budget").conflicts_with(setting("locks")));
    }
}
