//! Writes Kymo's messages and results to the terminal.
//!
//! Messages go to stderr, and results to stdout. Names come from the profiled program, so whatever
//! a terminal would obey is spelled out. `println!` is not used, as it panics on a closed stream.

use std::ffi::OsStr;
use std::fmt::{self, Display};
use std::io::{self, Write};
use std::path::Path;

/// An error in how a command was used. The command line gives it an exit status of its own.
#[derive(Debug)]
pub struct Usage(pub String);

impl Display for Usage {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for Usage {}

/// Writes one line of Kymo's own to stderr.
pub fn say(message: impl Display) {
    // The line is written in one piece, so that those of a job's ranks do not mix.
    let line = format!("kymo: {}\n", printable(&message.to_string()));
    let _ = io::stderr().write_all(line.as_bytes());
}

/// Writes a warning to stderr.
pub fn warn(message: impl Display) {
    say(format_args!("warning: {message}"));
}

/// Writes a command's result to stdout, as it is.
pub fn print(text: &str) -> anyhow::Result<()> {
    let mut out = io::stdout().lock();
    unless_closed(out.write_all(text.as_bytes()).and_then(|()| out.flush()))
}

/// Turns a failed write to stdout into an error, unless its reader has had enough, as `head` does.
pub fn unless_closed(written: io::Result<()>) -> anyhow::Result<()> {
    match written {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            anyhow::bail!("cannot write the result: {error}. Send it somewhere with free space")
        }
        _ => Ok(()),
    }
}

/// Spells out the characters of `text` that a terminal would obey.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        let changes_direction =
            matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if character.is_control() || changes_direction {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// Spells `path` as one word of a suggested command, where it cannot be taken for a flag.
pub fn shell_word(path: &Path) -> String {
    let mut text = path.to_string_lossy().into_owned();
    if text.starts_with('-') {
        text.insert_str(0, "./");
    }
    quoted(text.as_ref())
}

/// Spells `word` so that a shell reads it back as one word, with as little quoting as will do.
pub fn quoted(word: &OsStr) -> String {
    let text = word.to_string_lossy();
    let is_plain = |character: char| character.is_alphanumeric() || "_-./+=:,".contains(character);
    // zsh expands a word that starts with `=`.
    if !text.is_empty() && !text.starts_with('=') && text.chars().all(is_plain) {
        return text.into();
    }
    if word.to_str().is_some() && printable(&text) == text {
        return format!("'{}'", text.replace('\'', r"'\''"));
    }
    // Only this form can spell any byte.
    format!("$'{}'", word.as_encoded_bytes().escape_ascii())
}

#[cfg(test)]
mod tests {
    use std::os::unix::ffi::OsStrExt;

    use super::*;

    #[test]
    fn escapes_and_changes_of_direction_are_spelled_out() {
        assert_eq!(printable("µ\x1b[2J\n\u{202e}"), r"µ\u{1b}[2J\n\u{202e}");
    }

    #[test]
    fn a_word_gets_only_the_quoting_that_it_needs() {
        let quote = |bytes| quoted(OsStr::from_bytes(bytes));
        assert_eq!(quote(b"--ranks=0,4-7"), "--ranks=0,4-7");
        assert_eq!(quote(b""), "''");
        assert_eq!(quote(b"=ls"), "'=ls'");
        assert_eq!(quote(b"it's $x"), r"'it'\''s $x'");
        assert_eq!(quote(b"a\n\xff"), r"$'a\n\xff'");
    }

    #[test]
    fn a_path_cannot_be_taken_for_a_flag() {
        assert_eq!(shell_word("-rf".as_ref()), "./-rf");
    }

    #[test]
    fn only_a_closed_pipe_is_no_failure() {
        assert!(unless_closed(Err(io::ErrorKind::BrokenPipe.into())).is_ok());
        assert!(unless_closed(Err(io::ErrorKind::StorageFull.into())).is_err());
    }
}
