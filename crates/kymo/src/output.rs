//! Writes to the terminal. A closed stream is no reason to panic.

use std::fmt::{self, Display};
use std::io::{self, Write};

pub use kymo_report::terminal::printable;

/// An error in how a command was used.
#[derive(Debug)]
pub struct Usage(pub String);

impl Display for Usage {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for Usage {}

/// One line on stderr.
pub fn say(message: impl Display) {
    let _ =
        io::stderr().write_all(format!("kymo: {}\n", printable(&message.to_string())).as_bytes());
}

/// A result on stdout.
pub fn print(text: &str) -> anyhow::Result<()> {
    let mut out = io::stdout().lock();
    unless_closed(out.write_all(text.as_bytes()).and_then(|()| out.flush()))
}

/// A reader of stdout that has had enough, such as `head`, is not a failure.
pub fn unless_closed(written: io::Result<()>) -> anyhow::Result<()> {
    match written {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            anyhow::bail!("cannot write the result: {error}. Send it somewhere with free space")
        }
        _ => Ok(()),
    }
}

/// A path as one word of a suggested command.
pub fn shell_word(path: &std::path::Path) -> String {
    let text = path.to_string_lossy();
    quoted(
        if text.starts_with('-') {
            format!("./{text}")
        } else {
            text.into()
        }
        .as_ref(),
    )
}

/// Any other word of one.
pub fn quoted(word: &std::ffi::OsStr) -> String {
    let text = word.to_string_lossy();
    // zsh expands a word that starts with `=`.
    let is_plain = |it: char| it.is_alphanumeric() || "_-./+=:,".contains(it);
    if text.chars().all(is_plain) && text.starts_with(|it| it != '=') {
        return text.into();
    }
    if printable(&text) == text && word.to_str().is_some() {
        return format!("'{}'", text.replace('\'', r"'\''"));
    }
    // Only this form can spell any byte.
    format!("$'{}'", word.as_encoded_bytes().escape_ascii())
}

#[cfg(test)]
mod tests {
    use std::os::unix::ffi::OsStrExt;

    #[test]
    fn a_shell_reads_each_quoted_word_back() {
        for word in [
            &b""[..],
            b"=a",
            b"it's $(x) \\n",
            b"two\nlines\t'\"\\",
            b"\x1b[2J\xff7",
        ] {
            let quoted = super::quoted(std::ffi::OsStr::from_bytes(word));
            let script = format!("printf %s {quoted}");
            let read = std::process::Command::new("bash")
                .args(["-c", &script])
                .output()
                .unwrap();
            assert_eq!(
                (&read.stdout[..], super::printable(&quoted)),
                (word, quoted)
            );
        }
    }
}
