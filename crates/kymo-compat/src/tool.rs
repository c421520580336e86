//! What all the tools do alike: read flags, give notices, record, and start themselves again.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::path::Path;

use anyhow::Result;
use kymo_config::Options;
use kymo_record::Outcome;
use kymo_report::terminal;
use kymo_store::{Purpose, Run};

use crate::flags::{self, Flag, Line};
use crate::{files, native, output};

/// A process records only once. This first word tells a further one which of the passes is its own.
const PASS: &str = "--kymo-pass=";
const COMMON_FLAGS: &str = "\
-h -? --help | [TOPIC] | | Show this text
--version | | | Show Kymo's version";

pub struct Tool<'a> {
    pub name: &'a str,
    /// `None` in the process that the user started.
    pub pass: Option<usize>,
    /// Whether settings are only read: no variable is set, and no event is looked up.
    pub is_dry: bool,
    words: &'a [OsString],
    said: RefCell<BTreeSet<String>>,
}

impl<'a> Tool<'a> {
    pub fn new(name: &'a str, words: &'a [OsString]) -> Self {
        let pass = words
            .first()
            .and_then(|it| it.to_str()?.strip_prefix(PASS)?.parse().ok());
        let words = &words[usize::from(pass.is_some())..];
        Self {
            name,
            pass,
            is_dry: false,
            words,
            said: RefCell::default(),
        }
    }

    /// `None` if help was all that was asked for. `operands` are what the usage shows after the options.
    pub fn read(&self, mut flags: Vec<Flag>, operands: &str) -> Result<Option<Line>> {
        flags.extend(flags::table(COMMON_FLAGS));
        let line = Line::read(flags, self.words, operands.starts_with("--"))?;
        let (name, version) = (self.name, env!("CARGO_PKG_VERSION"));
        if line.has("--help") {
            let help = flags::help(&line.flags);
            output::print(&format!("Usage: {name} [OPTIONS] {operands}\n\n{help}"))?;
        } else if line.has("--version") {
            output::print(&format!("{name} (Kymo {version})\n"))?;
        } else {
            self.notice_idle_flags(&line);
            return Ok(Some(line));
        }
        Ok(None)
    }

    pub fn notice_idle_flags(&self, line: &Line) {
        for it in line.given.iter().filter(|it| it.flag.effect == "!") {
            self.notice(format_args!("{} has no effect. {}", it.place, it.flag.help));
        }
    }

    /// Says, once, what is not done as it was asked for.
    pub fn notice(&self, text: impl Display) {
        if self.pass.is_none() && self.said.borrow_mut().insert(text.to_string()) {
            self.say(format_args!("notice: {text}"));
        }
    }

    pub fn warn(&self, text: impl Display) {
        self.say(format_args!("warning: {text}"));
    }

    /// Prints a line on stderr, unless settings are only being checked.
    fn say(&self, line: impl Display) {
        if !self.is_dry {
            terminal::say(line);
        }
    }

    pub fn say_written(&self, path: &Path) {
        terminal::say(format_args!("wrote {}", terminal::shell_word(path)));
    }

    /// Shows the command of Kymo's that does the recording.
    pub fn say_translation(&self, command: &str, flags: &[String]) {
        let shown = |flag: &String| match flag.split_once('=') {
            Some((name, value)) => format!("{name}={}", terminal::shell_word(value.as_ref())),
            None => flag.clone(),
        };
        let flags = Vec::from_iter(flags.iter().map(shown)).join(" ");
        terminal::say(format_args!("this records as: kymo {command} {flags}"));
    }

    /// `command` is the end of its words. See [`Kymo::advise_on_launcher`].
    pub fn advise_on_launcher(&self, command: &[OsString], output: [&str; 2]) {
        if let Some(flags) = self
            .words
            .strip_suffix(command)
            .filter(|_| self.pass.is_none())
        {
            let flags = flags.strip_suffix(&[OsString::from("--")]).unwrap_or(flags);
            native::advise_on_launcher(command, self.name, flags, output);
        }
    }

    /// The words that start this tool.
    pub fn own_command(&self) -> Result<Vec<OsString>> {
        let path = std::env::current_exe()?;
        let has_own_name = path.file_name() == Some(self.name.as_ref());
        let choice = ["compat", self.name].into_iter().filter(|_| !has_own_name);
        Ok([path.into()]
            .into_iter()
            .chain(choice.map(Into::into))
            .collect())
    }

    /// The same with its arguments, for another pass.
    pub fn command_of_pass(&self, pass: usize) -> Result<Vec<OsString>> {
        Ok([
            &self.own_command()?[..],
            &[format!("{PASS}{pass}").into()],
            self.words,
        ]
        .concat())
    }

    /// After a pass that gave `status`, becomes the next of `count`. A failure ends them all.
    pub fn go_on(&self, status: kymo_record::Exit, count: usize) -> Result<kymo_record::Exit> {
        let next = self.pass.unwrap_or(0) + 1;
        if next < count && status == kymo_record::Exit::SUCCESS {
            return become_command(&self.command_of_pass(next)?);
        } else if next < count {
            self.warn(format_args!(
                "the program failed, so {} run(s) are left out",
                count - next
            ));
        }
        Ok(status)
    }

    /// Calls `record` once there is a folder for `run`. A failure leaves none behind.
    pub fn in_folder_of<T>(&self, run: &Path, record: impl FnOnce() -> Result<T>) -> Result<T> {
        let new = Vec::from_iter(run.ancestors().skip(1).take_while(|it| !it.exists()));
        files::make_parent(run)?;
        record().inspect_err(|_| new.iter().for_each(|it| _ = std::fs::remove_dir(it)))
    }

    /// What this process has recorded. Its gaps become warnings.
    pub fn open(&self, outcome: &Outcome, options: &Options) -> Result<Run> {
        let run = own_part(outcome, options)?;
        // The other ranks' parts are left out on purpose.
        let is_about_others =
            |it: &&String| options.job.is_some() && it.starts_with("There is no record of rank");
        let gaps = Vec::from_iter(
            kymo_report::gaps(&run, None)
                .into_iter()
                .map(|gap| gap.text),
        );
        let own = gaps.iter().filter(|it| !is_about_others(it));
        outcome
            .warnings
            .iter()
            .chain(own)
            .for_each(|it| self.warn(it));
        Ok(run)
    }
}

pub fn own_part(outcome: &Outcome, options: &Options) -> Result<Run> {
    Ok(match options.job {
        Some(_) => Run::open_part(outcome.destination.part())?,
        None => Run::open_for(&[outcome.destination.run()], Purpose::Timeline)?,
    })
}

/// It returns only if that fails.
pub fn become_command(command: &[OsString]) -> Result<kymo_record::Exit> {
    Err(kymo_record::run_unrecorded(&command[0], &command[1..]).into())
}

/// An empty one counts as unset.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|it| !it.is_empty())
}

/// Sets a variable for the program. Call it before the recording.
pub fn export(name: &str, value: impl AsRef<OsStr>) -> Result<()> {
    let has_nul = value.as_ref().as_encoded_bytes().contains(&0);
    anyhow::ensure!(
        !name.is_empty() && !name.contains(['=', '\0']) && !has_nul,
        "the variable {name:?} cannot be set to {:?}",
        value.as_ref()
    );
    // SAFETY: the tools have no other thread before they record.
    unsafe { std::env::set_var(name, value) };
    Ok(())
}
