//! Why an import is refused.

use std::fmt;
use std::path::{Path, PathBuf};

pub type Result<T> = std::result::Result<T, ImportError>;

/// An error, with the file and the line where they are known. Its message gives the cause and the
/// remedy.
#[derive(Debug)]
pub struct ImportError {
    path: Option<PathBuf>,
    line: Option<u64>,
    message: String,
    /// Whether the file is at fault, and not the place that is written to.
    is_about_input: bool,
}

impl ImportError {
    pub(super) fn new(message: impl Into<String>) -> Self {
        Self {
            path: None,
            line: None,
            message: message.into(),
            is_about_input: true,
        }
    }

    /// An error in writing the run, for which no input file is to blame.
    pub(super) fn of_output(message: impl fmt::Display) -> Self {
        Self {
            is_about_input: false,
            ..Self::new(message.to_string())
        }
    }

    /// An error for a file that was cut or changed.
    pub(super) fn damaged(cause: impl fmt::Display) -> Self {
        Self::new(format!(
            "{cause}. Copy the file again from the tool that wrote it"
        ))
    }

    /// An error for a file that is larger in some way than Kymo can take.
    pub(super) fn past_limit(what: impl fmt::Display) -> Self {
        Self::new(format!(
            "{what}, which is past Kymo's limit. Check that this is a trace, or record less"
        ))
    }

    /// Adds the line, unless the error has one.
    pub(super) fn at(self, line: u64) -> Self {
        Self {
            line: self.line.or(Some(line)),
            ..self
        }
    }

    /// Adds the file, unless the error has one.
    pub(super) fn within(self, path: &Path) -> Self {
        Self {
            path: self.path.or_else(|| Some(path.into())),
            ..self
        }
    }
}

impl fmt::Display for ImportError {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if let Some(path) = self.path.as_ref().filter(|_| self.is_about_input) {
            let line = self
                .line
                .map(|line| format!(", line {line}"))
                .unwrap_or_default();
            write!(out, "cannot import {path:?}{line}: ")?;
        }
        out.write_str(&self.message)
    }
}

impl std::error::Error for ImportError {}

impl From<std::io::Error> for ImportError {
    fn from(error: std::io::Error) -> Self {
        match error.raw_os_error() {
            Some(_) => Self::new(format!("{error}. Check the path and its permissions")),
            None => Self::damaged(format_args!("it is cut or damaged ({error})")),
        }
    }
}

impl From<rusqlite::Error> for ImportError {
    fn from(error: rusqlite::Error) -> Self {
        let cause = match error {
            rusqlite::Error::SqlInputError { msg, .. } => msg,
            other => other.to_string(),
        };
        Self::damaged(format_args!("the database is cut or damaged ({cause})"))
    }
}

impl From<kymo_store::Error> for ImportError {
    fn from(error: kymo_store::Error) -> Self {
        Self::of_output(error)
    }
}
