//! What can go wrong with a run, and what to do about it.

use std::io;
use std::path::{Path, PathBuf};

use crate::format::malformed::Malformed;
use crate::format::version::FORMAT_VERSION;

/// The result of an operation on a run.
pub type Result<T> = std::result::Result<T, Error>;

/// An error in reading or writing a run. Each message gives the cause and the remedy.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error("cannot read {path:?}: {cause}. Check the path and its permissions")]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("cannot write {path:?}: {cause}. Choose a writable place with free space, with -o")]
    Unwritable { path: PathBuf, cause: io::Error },
    #[error("{0:?} is not a Kymo run. Name the directory that `kymo run` wrote")]
    NotARun(PathBuf),
    #[error(
        "the run {0:?} already exists. Choose another name with -o, or replace it with --force"
    )]
    RunExists(PathBuf),
    #[error("{0:?} exists and is not a Kymo run, so it is left alone. Choose another name with -o")]
    Occupied(PathBuf),
    #[error(
        "{path:?} has format version {version}, which is newer than this Kymo's ({FORMAT_VERSION}). \
         Upgrade Kymo to read it"
    )]
    Newer { path: PathBuf, version: u32 },
    #[error(
        "{path:?} is corrupt at byte {offset}: {cause}. Copy the run again from its source, or cut a copy \
         of that file there (truncate -s {offset}) to read what comes before"
    )]
    Corrupt {
        path: PathBuf,
        offset: u64,
        cause: Malformed,
    },
    #[error("{0:?} has changed while it was read. Read the run again")]
    Changed(PathBuf),
    /// A visitor could not write its output.
    #[error(transparent)]
    Output(io::Error),
}

impl Error {
    pub(crate) fn unreadable(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Unreadable {
            path: path.into(),
            cause,
        }
    }

    pub(crate) fn unwritable(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Unwritable {
            path: path.into(),
            cause,
        }
    }
}
