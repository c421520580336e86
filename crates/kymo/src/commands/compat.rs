//! `kymo compat`, and the binary under the names of AMD's tools.

use std::ffi::OsString;
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, anyhow};
use clap::{Args, Command, FromArgMatches};
use kymo_record::{Options, Outcome};
use kymo_store::Run;

use super::{causal, list, run};
use crate::launchers::Recorder;
use crate::output::{self, printable};
use crate::recording::Settings;

#[derive(clap::Args)]
pub struct Arguments {
    /// `install DIR`, or a tool such as rocprof-sys-run or rocprofv3, and its arguments
    #[arg(value_name = "NAME", required = true, trailing_var_arg = true)]
    words: Vec<OsString>,
}

impl Arguments {
    /// If the binary was started under the name of one of those tools.
    pub fn by_own_name() -> Option<Self> {
        let mut words = Vec::from_iter(std::env::args_os());
        let name = Path::new(words.first()?).file_name()?;
        words[0] = kymo_compat::NAMES
            .into_iter()
            .find(|it| name == *it)?
            .into();
        Some(Self { words })
    }
}

pub fn compat(Arguments { words }: Arguments) -> ExitCode {
    run::exit_code(kymo_compat::act_as(
        &words[0].to_string_lossy(),
        &words[1..],
        &Own,
    ))
}

/// Reads words that a translation has made. Kymo's usage would not help the user there.
fn parse<T: Args + FromArgMatches>(flags: &[String], rest: &[OsString]) -> Result<T> {
    let words = flags.iter().map(OsString::from).chain(rest.iter().cloned());
    let matches =
        T::augment_args(Command::new("kymo").no_binary_name(true)).try_get_matches_from(words);
    matches
        .and_then(|it| T::from_arg_matches(&it))
        .map_err(|error| {
            let message = error.to_string();
            let cause = message
                .lines()
                .next()
                .unwrap_or_default()
                .trim_start_matches("error: ");
            anyhow!("in Kymo's terms, {cause}")
        })
}

fn printable_lines(text: &str) -> String {
    text.lines().map(|line| printable(line) + "\n").collect()
}

struct Own;

impl kymo_compat::Kymo for Own {
    fn options(&self, flags: &[String]) -> Result<Options> {
        Ok(parse::<Settings>(flags, &[])?.into_options()?)
    }

    fn causal(&self, flags: &[String], command: &[OsString]) -> Result<u8> {
        causal::causal(parse(flags, &[&["--".into()], command].concat())?)
    }

    fn list(&self, words: &[String]) -> Result<()> {
        list::list(parse(words, &[])?)
    }

    fn advise_on_launcher(
        &self,
        command: &[OsString],
        tool: &str,
        flags: &[OsString],
        output: [&str; 2],
    ) {
        crate::launchers::advise_as(Recorder::FrontEnd { tool, output }, command, flags);
    }

    fn status_of(&self, outcome: &Outcome) -> u8 {
        run::status_of(outcome)
    }

    fn gaps(&self, run: &Run) -> Vec<String> {
        kymo_report::gaps(run, None)
    }

    fn summarise(&self, outcome: &Outcome) {
        crate::concluding::conclude(outcome, &Options::default(), &[]);
    }

    fn quoted(&self, word: &str) -> String {
        output::shell_word(word.as_ref())
    }

    fn say(&self, line: &str) {
        output::say(line);
    }

    fn print(&self, text: &str) -> Result<()> {
        output::print(&printable_lines(text))
    }

    fn print_aside(&self, text: &str) {
        let _ = std::io::stderr().write_all(printable_lines(text).as_bytes());
    }
}
