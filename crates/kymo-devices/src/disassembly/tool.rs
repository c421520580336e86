//! Runs a vendor's disassembler, which must not keep the run from being closed.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

pub const PATIENCE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(2);

/// What it has printed. If it fails, the error has its first complaint.
pub fn output(command: &mut Command, patience: Duration) -> io::Result<BufReader<File>> {
    let [mut printed, mut complaints] = [tempfile::tempfile()?, tempfile::tempfile()?];
    command
        .stdin(Stdio::null())
        .stdout(printed.try_clone()?)
        .stderr(complaints.try_clone()?);
    // SAFETY: `restore` makes only system calls, which are safe between `fork` and `exec`.
    unsafe { command.pre_exec(kymo_linux::inherited::restore) };
    let (mut child, began) = (command.spawn()?, Instant::now());
    let status = loop {
        match child.try_wait()? {
            Some(status) => break status,
            None if began.elapsed() < patience => std::thread::sleep(POLL),
            None => {
                child.kill().and_then(|()| child.wait())?;
                return Err(io::Error::other(format!(
                    "it took over {} s",
                    patience.as_secs()
                )));
            }
        }
    };
    if !status.success() {
        complaints.rewind()?;
        let first = BufReader::new(complaints)
            .lines()
            .next()
            .and_then(Result::ok);
        return Err(io::Error::other(first.unwrap_or(status.to_string())));
    }
    printed.rewind().map(|()| BufReader::new(printed))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tool_that_hangs_or_fails_is_an_error() {
        let run = |script, seconds| {
            let patience = Duration::from_secs(seconds);
            let printed = output(Command::new("sh").args(["-c", script]), patience);
            printed
                .and_then(io::read_to_string)
                .map_err(|it| it.to_string())
        };
        assert_eq!(run("echo code", 600), Ok("code\n".into()));
        assert_eq!(run("echo why >&2; exit 1", 600), Err("why".into()));
        assert_eq!(run("exec sleep 600", 0), Err("it took over 0 s".into()));
    }
}
