//! A value that one source gives one setting, such as the line `frequency = 250` of a file.
//!
//! A value from a file or a variable is checked by parsing it as the flag that it stands for.

use std::error::Error as _;
use std::ffi::{OsStr, OsString};

use clap::ArgMatches;
use clap::error::{ContextKind, ErrorKind};
use clap::parser::ValueSource;

use crate::settings::table::{Arity, Setting, TABLE, normalised};

/// A setting with its value, and where that was given.
#[derive(Clone)]
pub struct Assignment {
    pub setting: Setting,
    /// The values of the flag. `None` turns the setting off, and a switch that is on has an empty
    /// list.
    pub values: Option<Vec<OsString>>,
    /// The file and line, the variable or the preset. `None` is the command line.
    pub origin: Option<String>,
}

impl Assignment {
    /// What the command line, parsed into `matches`, says of `setting`, if anything.
    pub fn from_command_line(setting: Setting, matches: &ArgMatches) -> Option<Self> {
        let raw_values = matches.try_get_raw(setting.clap_id()).ok()??;
        if matches.value_source(setting.clap_id()) != Some(ValueSource::CommandLine) {
            return None;
        }
        let values = match setting.arity() {
            // clap keeps the word "true" for a switch.
            Arity::Switch => Vec::new(),
            _ => raw_values.map(Into::into).collect(),
        };
        Some(Self {
            setting,
            values: Some(values),
            origin: None,
        })
    }

    /// Gives `setting` the `texts` of a file or a variable, if its flag would accept them.
    /// An empty list turns the setting off.
    pub fn from_texts(setting: Setting, texts: &[String], origin: &str) -> Result<Self, String> {
        let refusal = |advice: &str| {
            let given = texts.join(", ");
            format!("{origin}: {} cannot be {given:?}: {advice}", setting.name())
        };
        let assignment = Self {
            setting,
            values: flag_values(setting, texts).map_err(refusal)?,
            origin: Some(origin.into()),
        };
        match TABLE.clone().try_get_matches_from(assignment.flags()) {
            Ok(_) => Ok(assignment),
            // Another source may have the setting that this one requires.
            Err(error) if error.kind() == ErrorKind::MissingRequiredArgument => Ok(assignment),
            Err(error) => Err(refusal(&advice_from(&error, setting))),
        }
    }

    pub fn is_on(&self) -> bool {
        self.values.is_some()
    }

    /// Whether both settings are on, and cannot be used together.
    pub fn conflicts_with(&self, other: &Self) -> bool {
        self.is_on() && other.is_on() && self.setting.conflicts_with(other.setting)
    }

    /// The words that say the same on a command line.
    pub fn flags(&self) -> Vec<OsString> {
        let flag = OsString::from(format!("--{}", self.setting.name()));
        let with_value = |value: &OsString| [flag.as_os_str(), value].join(OsStr::new("="));
        match self.values.as_deref() {
            None => Vec::new(),
            Some([]) => vec![flag],
            Some(values) => values.iter().map(with_value).collect(),
        }
    }

    /// The value, as `kymo list` shows it.
    pub fn value_text(&self) -> String {
        match self.values.as_deref() {
            None => "false".into(),
            Some([]) => "true".into(),
            Some(values) => values.join(OsStr::new(",")).to_string_lossy().into(),
        }
    }

    /// Where the value was given, for messages.
    pub fn origin_text(&self) -> &str {
        self.origin.as_deref().unwrap_or("the command line")
    }
}

/// Turns the texts of a file or a variable into [`Assignment::values`]. The error is advice.
fn flag_values(setting: Setting, texts: &[String]) -> Result<Option<Vec<OsString>>, &'static str> {
    if texts.is_empty() {
        return Ok(None);
    }
    if let [text] = texts
        && setting.needs_no_value()
        && let Some(is_on) = parse_switch(text)
    {
        return Ok(is_on.then(Vec::new));
    }
    match setting.arity() {
        Arity::Switch => Err("write true or false"),
        Arity::One | Arity::Optional if texts.len() > 1 => Err("write one value"),
        _ => Ok(Some(
            texts
                .iter()
                .flat_map(|text| tidied(setting, text))
                .collect(),
        )),
    }
}

fn parse_switch(text: &str) -> Option<bool> {
    match text.trim().to_lowercase().as_str() {
        "true" | "on" | "yes" | "1" => Some(true),
        "false" | "off" | "no" | "0" => Some(false),
        _ => None,
    }
}

/// Splits a list, removes stray spaces, and spells each choice as the flag has it.
/// A pattern stays as it is.
fn tidied(setting: Setting, text: &str) -> Vec<OsString> {
    if setting.is_pattern() {
        return vec![text.into()];
    }
    if setting.is_preset() {
        return text
            .split(',')
            .map(|name| normalised(name).into())
            .collect();
    }
    let choices = setting.choices();
    let mut values = Vec::new();
    for item in text.split(|character| Some(character) == setting.delimiter()) {
        let as_choice = normalised(item);
        if choices.contains(&as_choice) {
            values.push(as_choice.into());
        } else {
            values.push(item.trim().into());
        }
    }
    values
}

/// The words of the flag's own parser, or else what the setting takes.
fn advice_from(error: &clap::Error, setting: Setting) -> String {
    if let Some(cause) = error.source() {
        return cause.to_string();
    }
    let form = setting.form();
    match error.get(ContextKind::SuggestedValue) {
        Some(near) => format!("it takes {form}. The nearest is {near}"),
        None => format!("it takes {form}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flags(name: &str, texts: &[&str]) -> Result<Vec<OsString>, String> {
        let texts = Vec::from_iter(texts.iter().map(ToString::to_string));
        let assignment = Assignment::from_texts(Setting::named(name)?, &texts, "here")?;
        Ok(assignment.flags())
    }

    #[test]
    fn a_word_for_on_or_off_is_a_switch_only_where_no_value_is_needed() {
        assert_eq!(flags("functions", &["Yes"]).unwrap(), ["--functions"]);
        assert!(flags("functions", &["0"]).unwrap().is_empty());
        assert_eq!(flags("delay", &["0"]).unwrap(), ["--delay=0"]);
    }

    #[test]
    fn lists_and_choices_are_tidied_and_patterns_are_not() {
        assert_eq!(
            flags("format", &[" Perfetto , FOLDED_GPU"]).unwrap(),
            ["--format=perfetto", "--format=folded-gpu"]
        );
        assert_eq!(
            flags("libraries", &[" A,b "]).unwrap(),
            ["--libraries= A,b "]
        );
    }

    #[test]
    fn a_refusal_has_the_origin_and_the_advice_of_the_flags_parser() {
        assert_eq!(
            flags("max-size", &["lots"]).unwrap_err(),
            "here: max-size cannot be \"lots\": write a size above zero, such as 500M or 20G"
        );
        let wrong_choice = flags("clock", &["wal"]).unwrap_err();
        assert!(wrong_choice.ends_with("it takes wall, cpu. The nearest is wall"));
    }

    #[test]
    fn the_number_of_values_is_checked() {
        assert!(
            flags("delay", &["1", "2"])
                .unwrap_err()
                .ends_with("write one value")
        );
        assert!(
            flags("locks", &["maybe"])
                .unwrap_err()
                .ends_with("write true or false")
        );
    }

    #[test]
    fn a_setting_may_leave_what_it_requires_to_another_source() {
        assert_eq!(flags("kernels", &["gemm"]).unwrap(), ["--kernels=gemm"]);
    }
}
