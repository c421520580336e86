//! The table of settings, which is clap's definition of the flags of `run` and `attach`.

use std::error::Error as _;
use std::ffi::{OsStr, OsString};
use std::sync::LazyLock;

use clap::error::{ContextKind, ErrorKind};
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, ValueHint};

pub const PRESET: &str = "preset";
pub const VARIABLE_PREFIX: &str = "KYMO_";
/// These flags say what to do, or where the settings are.
const FLAGS_ONLY: [&str; 4] = ["config", "no-config", "simulate", "help"];

static TABLE: LazyLock<Command> = LazyLock::new(|| {
    let mut command = crate::recording::Settings::augment_args(Command::new("kymo"));
    command.build();
    command.no_binary_name(true)
});

#[derive(Clone, Copy, PartialEq)]
pub struct Setting(&'static Arg);

#[derive(Clone, Copy, PartialEq)]
enum Takes {
    Nothing,
    OneOrNothing,
    One,
    Several,
}

/// A setting as one source has it.
#[derive(Clone)]
pub struct Assignment {
    pub setting: Setting,
    /// `None` turns it off, and a switch that is on has none.
    pub values: Option<Vec<OsString>>,
    /// `None` on the command line.
    pub origin: Option<String>,
}

/// How all names are compared: in lower case, and with dashes.
pub fn normalised(name: &str) -> String {
    name.trim()
        .trim_start_matches('-')
        .to_lowercase()
        .replace(['_', ' '], "-")
}

fn switch(text: &str) -> Option<bool> {
    match &*text.trim().to_lowercase() {
        "true" | "on" | "yes" | "1" => Some(true),
        "false" | "off" | "no" | "0" => Some(false),
        _ => None,
    }
}

impl Setting {
    pub fn all() -> impl Iterator<Item = Self> {
        TABLE
            .get_arguments()
            .map(Self)
            .filter(|it| !FLAGS_ONLY.contains(&it.name()))
    }

    pub fn named(name: &str) -> Result<Self, String> {
        let wanted = normalised(name);
        Self::all().find(|it| it.name() == wanted).ok_or_else(|| {
            if FLAGS_ONLY.contains(&&*wanted) {
                return format!("{wanted} is not a setting. Give --{wanted} on the command line");
            }
            let near = kymo_store::nearest(&normalised(name), Self::all().map(Self::name));
            format!(
                "there is no setting {name:?}. The nearest is {near}; `kymo list settings` has all"
            )
        })
    }

    pub fn name(self) -> &'static str {
        self.0.get_long().unwrap_or_default()
    }

    pub fn variable(self) -> String {
        format!(
            "{VARIABLE_PREFIX}{}",
            self.name().to_uppercase().replace('-', "_")
        )
    }

    pub fn heading(self) -> &'static str {
        self.0.get_help_heading().unwrap_or("Recording")
    }

    pub fn help(self) -> String {
        self.0
            .get_help()
            .map(ToString::to_string)
            .unwrap_or_default()
    }

    /// Where that is one value. The help has the others.
    pub fn default(self) -> Option<&'static str> {
        self.0
            .get_default_values()
            .first()
            .filter(|_| self.takes() != Takes::Nothing)?
            .to_str()
    }

    /// What it takes, in words.
    pub fn form(self) -> String {
        let choices = self.choices();
        let value = if choices.is_empty() {
            self.value_name().into()
        } else {
            choices.join(", ")
        };
        match self.takes() {
            Takes::Nothing => "true or false".into(),
            Takes::OneOrNothing => format!("true, false or {value}"),
            Takes::One => value,
            Takes::Several => format!("list of {}", value.trim_end_matches(",...")),
        }
    }

    /// Whether it can be on without a value.
    pub fn is_switch(self) -> bool {
        matches!(self.takes(), Takes::Nothing | Takes::OneOrNothing)
    }

    pub fn is_path(self) -> bool {
        self.0.get_value_hint() == ValueHint::AnyPath
    }

    pub fn conflicts_with(self, other: Self) -> bool {
        let names = |a: Self, b: Self| TABLE.get_arg_conflicts_with(a.0).contains(&b.0);
        names(self, other) || names(other, self)
    }

    fn value_name(self) -> &'static str {
        self.0
            .get_value_names()
            .and_then(<[_]>::first)
            .map_or("", |it| it.as_str())
    }

    fn choices(self) -> Vec<String> {
        self.0
            .get_possible_values()
            .iter()
            .map(|it| it.get_name().into())
            .collect()
    }

    fn takes(self) -> Takes {
        match self.0.get_action() {
            ArgAction::SetTrue => Takes::Nothing,
            ArgAction::Append => Takes::Several,
            _ if self.0.get_num_args().is_some_and(|it| it.min_values() == 0) => {
                Takes::OneOrNothing
            }
            _ => Takes::One,
        }
    }

    /// What the command line says of it.
    pub fn given_in(self, matches: &ArgMatches) -> Option<Assignment> {
        let id = self.0.get_id().as_str();
        let values = matches
            .try_get_raw(id)
            .ok()??
            .filter(|_| self.takes() != Takes::Nothing);
        let values = Some(values.map(Into::into).collect());
        let is_given = matches.value_source(id) == Some(ValueSource::CommandLine);
        is_given.then_some(Assignment {
            setting: self,
            values,
            origin: None,
        })
    }

    /// Gives it the texts of a file or a variable, if its flag would accept them. None turn it off.
    pub fn assign(self, texts: &[String], origin: &str) -> Result<Assignment, String> {
        let wrong = |advice: &str| {
            format!(
                "{origin}: {} cannot be {:?}: {advice}",
                self.name(),
                texts.join(", ")
            )
        };
        let values = match (self.takes(), texts) {
            (_, []) => None,
            (_, [text])
                if self.is_switch()
                    && let Some(is_on) = switch(text) =>
            {
                is_on.then(Vec::new)
            }
            (Takes::Nothing, _) => return Err(wrong("write true or false")),
            (Takes::One | Takes::OneOrNothing, [_, _, ..]) => return Err(wrong("write one value")),
            _ => Some(texts.iter().flat_map(|it| self.tidy(it)).collect()),
        };
        let assignment = Assignment {
            setting: self,
            values,
            origin: Some(origin.into()),
        };
        match TABLE.clone().try_get_matches_from(assignment.flags()) {
            // Another source may have what it requires.
            Err(error) if error.kind() != ErrorKind::MissingRequiredArgument => {
                let near = error.get(ContextKind::SuggestedValue);
                let near = near
                    .map(|it| format!(". The nearest is {it}"))
                    .unwrap_or_default();
                let expected = || format!("it takes {}{near}", self.form());
                Err(wrong(
                    &error.source().map_or_else(expected, ToString::to_string),
                ))
            }
            _ => Ok(assignment),
        }
    }

    /// Without stray spaces, and with a choice spelled as the flag has it. A pattern stays as it is.
    fn tidy(self, text: &str) -> Vec<OsString> {
        if self.value_name() == "REGEX" {
            return vec![text.into()];
        } else if self.name() == PRESET {
            return text.split(',').map(|it| normalised(it).into()).collect();
        }
        let (choices, delimiter) = (self.choices(), self.0.get_value_delimiter());
        let items = text.split(|it| Some(it) == delimiter).map(|item| {
            let choice = choices.iter().find(|it| **it == normalised(item));
            choice.map_or(item.trim(), String::as_str).into()
        });
        items.collect()
    }
}

impl Assignment {
    /// The words that say the same on a command line.
    pub fn flags(&self) -> Vec<OsString> {
        let flag = OsString::from(format!("--{}", self.setting.name()));
        match self.values.as_deref() {
            None => Vec::new(),
            Some([]) => vec![flag],
            Some(values) => values
                .iter()
                .map(|value| [&*flag, value].join(OsStr::new("=")))
                .collect(),
        }
    }

    /// The value, for people.
    pub fn shown(&self) -> String {
        match self.values.as_deref() {
            None => "false".into(),
            Some([]) => "true".into(),
            Some(values) => Vec::from_iter(values.iter().map(|it| it.to_string_lossy())).join(","),
        }
    }

    pub fn origin(&self) -> &str {
        self.origin.as_deref().unwrap_or("the command line")
    }
}
