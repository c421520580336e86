//! Runs a vendor's disassembler with a time limit, so that one which hangs cannot keep the
//! recording from being closed.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use tempfile::NamedTempFile;

/// How long one run of a disassembler may take.
pub const TIMEOUT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// Writes `binary` to a temporary file, whose path a disassembler can be given.
pub fn input_file(binary: &[u8]) -> io::Result<NamedTempFile> {
    let mut file = NamedTempFile::with_prefix("kymo-code-")?;
    file.write_all(binary)?;
    Ok(file)
}

/// Runs `command`, and returns what it has printed. If it fails, the error is the first line of its
/// standard error. Both streams go to files, which unlike pipes cannot fill up.
pub fn output(command: &mut Command, timeout: Duration) -> io::Result<BufReader<File>> {
    let mut stdout = tempfile::tempfile()?;
    let mut stderr = tempfile::tempfile()?;
    command
        .stdin(Stdio::null())
        .stdout(stdout.try_clone()?)
        .stderr(stderr.try_clone()?);
    // SAFETY: `restore` makes only system calls, which are safe between `fork` and `exec`.
    unsafe { command.pre_exec(kymo_linux::inherited::restore) };
    let status = wait_or_kill(command.spawn()?, timeout)?;
    if !status.success() {
        stderr.rewind()?;
        let first_line = BufReader::new(stderr).lines().next().and_then(Result::ok);
        return Err(io::Error::other(first_line.unwrap_or(status.to_string())));
    }
    stdout.rewind()?;
    Ok(BufReader::new(stdout))
}

fn wait_or_kill(mut child: Child, timeout: Duration) -> io::Result<ExitStatus> {
    let start = Instant::now();
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        if start.elapsed() >= timeout {
            child.kill()?;
            child.wait()?;
            let seconds = timeout.as_secs();
            return Err(io::Error::other(format!("it took over {seconds} s")));
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tool_that_hangs_or_fails_is_an_error() {
        let run = |script, seconds| {
            let timeout = Duration::from_secs(seconds);
            let printed = output(Command::new("sh").args(["-c", script]), timeout);
            printed
                .and_then(io::read_to_string)
                .map_err(|error| error.to_string())
        };
        assert_eq!(run("echo code", 600), Ok("code\n".into()));
        assert_eq!(run("echo why >&2; exit 1", 600), Err("why".into()));
        assert_eq!(run("exec sleep 600", 0), Err("it took over 0 s".into()));
    }
}
