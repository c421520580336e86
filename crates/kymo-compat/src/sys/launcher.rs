//! Finds the program in a command that starts with a launcher, such as `mpirun`.

use std::ffi::OsString;

use anyhow::{Context, Result, bail};
use regex::Regex;

use super::settings::{DEFINITIONS, PREFIX, Settings, Source};
use super::{instrument, metadata, presets};
use crate::flags::{self, Flag, Given, Line};
use crate::keys::Keys;
use crate::tool::{self, Tool};
use crate::words::{items, text_of};
use crate::{files, output};

/// Where `--launcher` is given, the place in the command of the word that it matches.
pub fn program_after_launcher(line: &Line) -> Result<Option<usize>> {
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
