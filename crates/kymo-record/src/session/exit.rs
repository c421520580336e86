//! Ends Kymo as its program has ended, with the same status or by the same signal.
//!
//! The signal matters: a shell leaves a loop at Ctrl-C only if its command dies of the signal, and
//! not if that exits with 130.

use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};

use crate::error::Error;
use crate::process::launch::own_signals::die_of;

/// How a command that runs a program is to end.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    /// Exit with this status.
    Status(u8),
    /// Die of this signal.
    Signal(i32),
}

impl Exit {
    /// All went well.
    pub const SUCCESS: Self = Self::Status(0);
    /// Kymo itself has failed. `env` and `timeout` use the same status, as programs seldom do.
    pub const OWN_FAILURE: Self = Self::Status(125);

    /// The end that mirrors a program's `status`. If that is not known, Kymo has failed.
    pub fn of_program(status: Option<ExitStatus>) -> Self {
        let Some(status) = status else {
            return Self::OWN_FAILURE;
        };
        match (status.code(), status.signal()) {
            (Some(code), _) => Self::Status(code as u8),
            (None, Some(signal)) => Self::Signal(signal),
            (None, None) => Self::OWN_FAILURE,
        }
    }

    /// The end after an `error` of Kymo's. A program that cannot be run gets a shell's status for that.
    pub fn of_error(error: &anyhow::Error) -> Self {
        match error.downcast_ref() {
            Some(Error::NotFound(_)) => Self::Status(127),
            Some(Error::NotExecutable(..)) => Self::Status(126),
            _ => Self::OWN_FAILURE,
        }
    }

    /// Dies of the signal, or returns the status for `main`. A container's first process cannot be
    /// killed from inside, and gets the status that a shell would show for the signal.
    pub fn finish(self) -> ExitCode {
        match self {
            Self::Status(status) => status.into(),
            Self::Signal(signal) => {
                let _ = std::io::stdout().flush();
                die_of(signal);
                ExitCode::from((128 + signal) as u8)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_status_of_130_is_not_taken_for_ctrl_c() {
        let exit = |raw| Exit::of_program(Some(ExitStatus::from_raw(raw)));
        assert_eq!(exit(130 << 8), Exit::Status(130));
        assert_eq!(exit(libc::SIGINT), Exit::Signal(libc::SIGINT));
    }

    #[test]
    fn a_missing_program_gets_the_status_that_a_shell_gives() {
        let missing = Error::NotFound("app".into()).into();
        assert_eq!(Exit::of_error(&missing), Exit::Status(127));
        assert_eq!(Exit::of_error(&anyhow::anyhow!("other")), Exit::Status(125));
    }
}
