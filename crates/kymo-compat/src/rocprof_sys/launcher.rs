//! Finds the program in a command that starts with a launcher, such as `mpirun`.

use std::ffi::OsString;

use anyhow::{Context, Result};
use regex::Regex;

use crate::flags::CommandLine;

/// Where `--launcher` is given, the place in the command of the word that it matches.
pub fn program_after_launcher(line: &CommandLine) -> Result<Option<usize>> {
    let Some(pattern) = line.value("--launcher") else {
        return Ok(None);
    };
    let (regex, command) = (Regex::new(pattern)?, line.command()?);
    let matches = |word: &OsString| regex.is_match(&word.to_string_lossy());
    let place = command.iter().skip(1).position(matches);
    Ok(Some(
        1 + place.with_context(|| format!("--launcher: no argument matches '{pattern}'"))?,
    ))
}
