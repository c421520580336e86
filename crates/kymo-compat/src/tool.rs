//! What the drop-ins for all of AMD's tools do alike: read flags, give notices, and record.
//!
//! A tool may have to run the program several times, in *passes*. A process records only once, so
//! the tool then starts itself again for each.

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

use crate::flags::{self, CommandLine, Flag};
use crate::{files, native, output};

/// The first argument of a process that a tool has started for a later pass. The pass's number
/// follows it.
const PASS: &str = "--kymo-pass=";
const COMMON_FLAGS: &str = "\
-h -? --help | [TOPIC] | | Show this text
--version | | | Show Kymo's version";

/// One run of one of the tools.
pub struct Tool<'a> {
    pub name: &'a str,
    /// The number of the pass that this process is for. `None` in the process that the user
    /// started.
    pub pass: Option<usize>,
    /// The tool's arguments.
    #[cfg(feature = "fuzzing")]
    pub is_dry: bool,
    words: &'a [OsString],
    /// The notices that have been printed.
    said: RefCell<BTreeSet<String>>,
}

impl<'a> Tool<'a> {
    pub fn new(name: &'a str, words: &'a [OsString]) -> Self {
        let pass = words
            .first()
            .and_then(|word| word.to_str()?.strip_prefix(PASS)?.parse().ok());
        let words = &words[usize::from(pass.is_some())..];
        Self {
            name,
            pass,
            #[cfg(feature = "fuzzing")]
            is_dry: false,
            words,
            said: RefCell::default(),
        }
    }

    /// Whether settings are only being checked: no variable is set, and no event is looked up.
    pub fn is_dry(&self) -> bool {
        #[cfg(feature = "fuzzing")]
        return self.is_dry;
        #[cfg(not(feature = "fuzzing"))]
        false
    }

    /// Parses the tool's arguments, or returns `None` if help or the version was all that was asked
    /// for. `operands` are what the usage shows after the options.
    pub fn read(&self, mut flags: Vec<Flag>, operands: &str) -> Result<Option<CommandLine>> {
        flags.extend(flags::table(COMMON_FLAGS));
        let line = CommandLine::read(flags, self.words, operands.starts_with("--"))?;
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

    /// Gives a notice for each flag that is accepted but has no effect.
    pub fn notice_idle_flags(&self, line: &CommandLine) {
        for given in line.given.iter().filter(|given| given.flag.effect == "!") {
            self.notice(format_args!(
                "{} has no effect. {}",
                given.place, given.flag.help
            ));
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
        if !self.is_dry() {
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

    /// Prints what to run instead, if the program's `command` is a launcher that Kymo cannot
    /// follow. `output` is the tool's flag for its folder, and that folder.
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

    /// The words that start this tool again, with its arguments, for another pass.
    pub fn command_of_pass(&self, pass: usize) -> Result<Vec<OsString>> {
        Ok([
            &self.own_command()?[..],
            &[format!("{PASS}{pass}").into()],
            self.words,
        ]
        .concat())
    }

    /// After a pass that gave `status`, replaces this process by the next of `count` passes. A
    /// failure ends them all.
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

    /// Makes the folder that is to hold `run`, and calls `record`. If that fails, the new folders
    /// are removed again.
    pub fn in_folder_of<T>(&self, run: &Path, record: impl FnOnce() -> Result<T>) -> Result<T> {
        let new = Vec::from_iter(
            run.ancestors()
                .skip(1)
                .take_while(|folder| !folder.exists()),
        );
        files::make_parent(run)?;
        record().inspect_err(|_| {
            for folder in new {
                let _ = std::fs::remove_dir(folder);
            }
        })
    }

    /// Opens what this process has recorded, and prints its gaps as warnings.
    pub fn open(&self, outcome: &Outcome, options: &Options) -> Result<Run> {
        let run = own_part(outcome, options)?;
        for warning in &outcome.warnings {
            self.warn(warning);
        }
        for gap in kymo_report::gaps(&run, None) {
            // The other ranks' parts are left out on purpose.
            if options.job.is_none() || gap.code != kymo_store::Gap::RANKS_MISSING {
                self.warn(gap);
            }
        }
        Ok(run)
    }
}

/// Opens the recorded run, or in a job only this rank's part of it.
pub fn own_part(outcome: &Outcome, options: &Options) -> Result<Run> {
    Ok(match options.job {
        Some(_) => Run::open_part(outcome.destination.part())?,
        None => Run::open_for(&[outcome.destination.run()], Purpose::Timeline)?,
    })
}

/// Replaces this process by `command`, unrecorded. It returns only if that fails.
pub fn become_command(command: &[OsString]) -> Result<kymo_record::Exit> {
    Err(kymo_record::run_unrecorded(&command[0], &command[1..]).into())
}

/// The value of an environment variable. An empty one counts as unset.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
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
