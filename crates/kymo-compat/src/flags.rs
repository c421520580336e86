//! Parses command lines as AMD's tools do, from a table of flags. clap cannot do that: `-MI` is one
//! flag and `-PT` two, though each of those may take a value.

use std::ffi::OsString;

use anyhow::{Context, Result, anyhow, bail, ensure};
use kymo_patch::Pattern;

use crate::words::{self, boolean, items, nearest, one_of};

/// One flag of a tool, from a line of its table.
#[derive(Clone)]
pub struct Flag {
    pub names: Vec<String>,
    /// The values that it takes, such as `PATH [PREFIX]`, `REGEX...` or `[{on,off}]`. `BOOL`, `N`,
    /// `REGEX` and choices are checked.
    pub takes: &'static str,
    /// The settings that it stands for, or `!` if it has no effect, or nothing if its tool reads
    /// it.
    pub effect: &'static str,
    /// The flag's help, or for one without effect the reason.
    pub help: &'static str,
}

/// Reads a table of flags.
pub fn table(text: &'static str) -> Vec<Flag> {
    let flag = |[names, takes, effect, help]: [&'static str; 4]| Flag {
        names: items(names).map(Into::into).collect(),
        takes,
        effect,
        help,
    };
    words::rows(text).map(flag).collect()
}

/// One use of a flag, with its values.
#[derive(Clone)]
pub struct GivenFlag {
    pub flag: Flag,
    /// How a message names this use: as it was spelled, or by its file and line.
    pub place: String,
    pub values: Vec<String>,
}

impl Flag {
    /// The flag's first long name.
    pub fn name(&self) -> &str {
        self.names
            .iter()
            .find(|name| name.starts_with("--"))
            .unwrap_or(&self.names[0])
    }

    pub fn is_list(&self) -> bool {
        self.takes.contains("...")
    }

    /// The kind of the flag's value number `index`, if it takes so many.
    fn kind(&self, index: usize) -> Option<&'static str> {
        let mut kinds = self.takes.split_whitespace();
        let kind = kinds
            .clone()
            .nth(index)
            .or(kinds.next_back().filter(|_| self.is_list()))?;
        Some(kind.trim_matches(['[', ']', '.']))
    }

    /// A use of this flag with the values `words`, which are checked and given one spelling each.
    pub fn with(&self, words: &[String], place: &str) -> Result<GivenFlag> {
        let min = self
            .takes
            .split_whitespace()
            .filter(|kind| !kind.starts_with('['))
            .count();
        ensure!(words.len() >= min, "{place} needs {}", self.takes);
        let mut values = Vec::new();
        for (index, word) in words.iter().enumerate() {
            let kind = self
                .kind(index)
                .with_context(|| self.surplus(place, word))?;
            let checked = self
                .check(kind, word)
                .map_err(|error| anyhow!("{place}: {error}"))?;
            values.extend(checked);
        }
        if values.is_empty() && self.takes == "[BOOL]" {
            values.push(true.to_string());
        }
        Ok(GivenFlag {
            flag: self.clone(),
            place: place.into(),
            values,
        })
    }

    fn surplus(&self, place: &str, word: &str) -> String {
        let takes = if self.takes.is_empty() {
            "no value"
        } else {
            self.takes
        };
        format!("{place} takes {takes}, and not {word:?}")
    }

    fn check(&self, kind: &str, word: &str) -> Result<Vec<String>> {
        let choices = kind
            .strip_prefix('{')
            .and_then(|rest| rest.strip_suffix('}'));
        Ok(match (kind, choices) {
            (_, Some(choices)) if self.is_list() => items(word)
                .map(|item| Ok(one_of(item, choices)?.into()))
                .collect::<Result<_>>()?,
            (_, Some(choices)) => vec![one_of(word, choices)?.into()],
            ("BOOL", _) => {
                vec![
                    boolean(word)
                        .context(format!("write on or off, not {word:?}"))?
                        .to_string(),
                ]
            }
            ("N", _) => {
                let number = word.trim().parse::<u64>().ok();
                vec![
                    number
                        .context(format!("write a whole number, not {word:?}"))?
                        .to_string(),
                ]
            }
            ("REGEX", _) => {
                let pattern = word.parse::<Pattern>();
                vec![
                    pattern
                        .map_err(|error| anyhow!("{word:?}: {error}"))?
                        .into(),
                ]
            }
            _ => vec![word.into()],
        })
    }
}

impl GivenFlag {
    /// The flag and its values, as they can be passed to the tool again.
    pub fn words(&self) -> impl Iterator<Item = OsString> {
        [self.flag.name()]
            .into_iter()
            .chain(self.values.iter().map(|value| &**value))
            .map(Into::into)
    }
}

/// A command line that has been parsed.
#[derive(Clone)]
pub struct CommandLine {
    /// All flags that the tool has.
    pub flags: Vec<Flag>,
    pub given: Vec<GivenFlag>,
    /// The command, or whatever else belongs to no flag.
    pub rest: Vec<OsString>,
}

fn is_flag(word: &str) -> bool {
    let after = word.strip_prefix('-').and_then(|rest| rest.chars().next());
    after.is_some_and(|first| !first.is_ascii_digit() && first != '.')
}

impl CommandLine {
    /// Parses `words`. If `takes_command`, the first word that belongs to no flag begins the
    /// program's command.
    pub fn read(flags: Vec<Flag>, words: &[OsString], takes_command: bool) -> Result<Self> {
        let mut line = Self {
            flags,
            given: Vec::new(),
            rest: Vec::new(),
        };
        let mut words = words;
        while let [word, later @ ..] = words {
            if word == "--" {
                line.rest.extend_from_slice(later);
                break;
            } else if is_flag(&word.to_string_lossy()) {
                words = &later[line.take_flag(text(word)?, later)?..];
            } else if !takes_command {
                line.rest.push(word.clone());
                words = later;
            } else if let Some(last) = line.given.last().filter(|_| words.contains(&"--".into())) {
                bail!(last.flag.surplus(&last.place, &word.to_string_lossy()));
            } else {
                line.rest = words.into();
                break;
            }
        }
        Ok(line)
    }

    pub fn flag(&self, name: &str) -> Option<&Flag> {
        self.flags
            .iter()
            .find(|flag| flag.names.iter().any(|known| known == name))
    }

    /// Takes the flag `word`, and returns how many of the `later` words are its values.
    fn take_flag(&mut self, word: &str, later: &[OsString]) -> Result<usize> {
        let (name, attached) = match word.split_once('=') {
            Some((name, value)) => (name, Some(value)),
            None if word.as_bytes().get(2).is_some_and(u8::is_ascii_digit) && word.is_ascii() => {
                (&word[..2], Some(&word[2..]))
            }
            None => (word, None),
        };
        let mut names = self.separate(name)?;
        let (name, flag) = names.pop().expect("a flag has a letter");
        for (name, flag) in names {
            self.given.push(flag.with(&[], &name)?);
        }
        let mut values = Vec::from_iter(attached.map(String::from));
        for word in later.iter().filter(|_| attached.is_none()) {
            let shown = word.to_string_lossy();
            match flag.kind(values.len()) {
                Some("BOOL") if boolean(&shown).is_none() => break,
                Some(_) if !is_flag(&shown) => values.push(text(word)?.into()),
                _ => break,
            }
        }
        self.given.push(flag.with(&values, &name)?);
        Ok(values.len() - usize::from(attached.is_some()))
    }

    /// The flag that `word` names, or else a flag for each of its letters, as in `-PT`.
    fn separate(&self, word: &str) -> Result<Vec<(String, Flag)>> {
        let find = |name: String| Some((name.clone(), self.flag(&name)?.clone()));
        let letters = || {
            word.chars()
                .skip(1)
                .map(|letter| find(format!("-{letter}")))
                .collect()
        };
        find(word.into())
            .map(|found| vec![found])
            .or_else(letters)
            .filter(|found| !found.is_empty())
            .with_context(|| {
                let names = self
                    .flags
                    .iter()
                    .flat_map(|flag| &flag.names)
                    .map(|name| &**name);
                let near = nearest(word, names.filter(|name| word.len() < 4 || name.len() > 2));
                format!("there is no flag {word}. The nearest is {near}; --help lists all")
            })
    }

    /// Each use of the flag with this long name.
    pub fn uses(&self, name: &str) -> impl Iterator<Item = &GivenFlag> {
        let own = self
            .flag(name)
            .unwrap_or_else(|| panic!("the table lacks {name}"))
            .name();
        self.given
            .iter()
            .filter(move |given| given.flag.name() == own)
    }

    pub fn has(&self, name: &str) -> bool {
        self.uses(name).next().is_some()
    }

    /// The values of all uses of a flag.
    pub fn values(&self, name: &str) -> Vec<&str> {
        self.uses(name)
            .flat_map(|value| &value.values)
            .map(|value| &**value)
            .collect()
    }

    /// The last value of a flag, which is the one that counts.
    pub fn value(&self, name: &str) -> Option<&str> {
        self.values(name).pop()
    }

    /// The value of a flag that takes `[BOOL]`, if it was given.
    pub fn switch(&self, name: &str) -> Option<bool> {
        self.value(name).map(|given| given == "true")
    }

    pub fn is_on(&self, name: &str) -> bool {
        self.switch(name) == Some(true)
    }

    /// The value of a flag that takes `N`, if it was given.
    pub fn number(&self, name: &str) -> Option<u64> {
        self.value(name)?.parse().ok()
    }

    pub fn command(&self) -> Result<&[OsString]> {
        ensure!(
            !self.rest.is_empty(),
            "there is no command. Put it last, after --"
        );
        Ok(&self.rest)
    }

    /// The given flags as words again, without the flag `name`.
    pub fn words_without(&self, name: &str) -> impl Iterator<Item = OsString> {
        self.given
            .iter()
            .filter(move |flag| flag.flag.name() != name)
            .flat_map(GivenFlag::words)
    }
}

fn text(word: &OsString) -> Result<&str> {
    word.to_str()
        .with_context(|| format!("{word:?} is not UTF-8, as options must be"))
}

/// The text of `--help`. Flags without effect come last.
pub fn help(flags: &[Flag]) -> String {
    let entry = |flag: &Flag| {
        format!(
            "  {} {}\n      {}",
            flag.names.join(", "),
            flag.takes,
            flag.help
        )
    };
    let (idle, working): (Vec<_>, Vec<_>) = flags.iter().partition(|name| name.effect == "!");
    let heading =
        (!idle.is_empty()).then(|| "\nAccepted with a notice, and without effect:".into());
    words::text_of(
        working
            .into_iter()
            .map(entry)
            .chain(heading)
            .chain(idle.into_iter().map(entry)),
    )
}
