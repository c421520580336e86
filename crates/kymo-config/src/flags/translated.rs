//! Reads flags that Kymo itself has made, by translating another tool's command line.

use std::ffi::OsString;

use anyhow::anyhow;
use clap::{Args, Command};

/// Parses `words` as the flags `T`, with all the checks of Kymo's own command line.
///
/// An error has only its cause. The user did not write these flags, so their usage would not help.
pub fn parse_flags<T: Args>(
    words: impl IntoIterator<Item = impl Into<OsString> + Clone>,
) -> anyhow::Result<T> {
    let command = T::augment_args(Command::new("kymo").no_binary_name(true));
    let matches = command.try_get_matches_from(words);
    let flags = matches.and_then(|matches| T::from_arg_matches(&matches));
    flags.map_err(|error| {
        let message = error.to_string();
        let first_line = message.lines().next().unwrap_or_default();
        let cause = first_line.trim_start_matches("error: ");
        anyhow!("in Kymo's terms, {cause}")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, Args)]
    struct Example {
        #[arg(long)]
        quiet: bool,
    }

    #[test]
    fn an_error_is_one_line_without_the_usage() {
        assert_eq!(
            parse_flags::<Example>(["--loud"]).unwrap_err().to_string(),
            "in Kymo's terms, unexpected argument '--loud' found"
        );
    }
}
