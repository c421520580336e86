//! Completes the long command line of a profiled process. The *agent*, which is Kymo's library in that
//! process, sends only the first [`MAX_ARGUMENT_BYTES`] of it.

use kymo_abi::handshake::MAX_ARGUMENT_BYTES;
use kymo_linux::proc;

/// The last argument of a command whose end could not be read.
const CUT_MARK: &str = "[cut]";

/// The whole command of process `pid`, whose agent has `sent` its arguments or their start.
///
/// A process may have ended or changed its title by now. Then one of the `known` commands may be
/// its own: the one that it was started with, or that of the parent that it was forked from.
pub fn complete<'a>(
    sent: Vec<String>,
    pid: u32,
    known: impl IntoIterator<Item = &'a Vec<String>>,
) -> Vec<String> {
    // Each argument was sent with a zero byte after it.
    let sent_bytes: usize = sent.iter().map(|argument| argument.len() + 1).sum();
    if sent_bytes < MAX_ARGUMENT_BYTES {
        return sent;
    }
    let present = proc::command(pid).map(|(_, arguments)| arguments);
    let mut candidates = present.into_iter().chain(known.into_iter().cloned());
    candidates
        .find(|whole| starts_with(whole, &sent))
        .unwrap_or_else(|| mark_cut(sent))
}

fn starts_with(whole: &[String], start: &[String]) -> bool {
    let Some((last, earlier)) = start.split_last() else {
        return false;
    };
    // The cut may fall inside a character.
    let last = last.trim_end_matches(char::REPLACEMENT_CHARACTER);
    whole.starts_with(earlier)
        && whole
            .get(earlier.len())
            .is_some_and(|word| word.starts_with(last))
}

/// Drops the word that is cut, as half of a secret would not be recognised, and adds the mark.
fn mark_cut(mut arguments: Vec<String>) -> Vec<String> {
    let last = arguments.pop().unwrap_or_default();
    arguments.extend(
        last.rsplit_once(char::is_whitespace)
            .map(|(kept, _)| kept.to_owned()),
    );
    arguments.push(CUT_MARK.into());
    arguments
}

#[cfg(test)]
mod tests {
    use super::*;

    const NO_PROCESS: u32 = 0;

    #[test]
    fn a_long_command_is_completed_from_a_known_one_or_else_marked() {
        let long = "x".repeat(MAX_ARGUMENT_BYTES);
        let command = |last: &str| vec!["cc".to_owned(), long.clone(), last.to_owned()];
        let (whole, other) = (command("a b.c"), command("other"));
        assert_eq!(
            complete(command("a b"), NO_PROCESS, [&other, &whole]),
            whole
        );
        assert_eq!(
            complete(command("a b"), NO_PROCESS, [&other])[2..],
            ["a", CUT_MARK]
        );
        assert_eq!(complete(vec!["cc".into()], NO_PROCESS, [&whole]), ["cc"]);
    }
}
