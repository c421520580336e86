//! Why a recording cannot start or be reached, or a file cannot be instrumented.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

/// Each message gives the cause and the remedy.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error("cannot run {0:?}: it was not found. Check the name, or give its path, such as ./app")]
    NotFound(OsString),
    #[error("cannot run {0:?}: {1}. Check that it is a program and may be executed (chmod +x)")]
    NotExecutable(OsString, io::Error),
    #[error(
        "there is no private folder from which programs can load Kymo's agent (tried {0}). \
         Set KYMO_CACHE_DIR to a writable folder that is not mounted noexec"
    )]
    NoAgentFolder(String),
    #[error(
        "the recorder cannot work: {0}. Check the limits on processes and open files (ulimit -a)"
    )]
    Setup(io::Error),
    #[error(
        "/proc is missing, or shows the processes of another PID namespace. Mount it anew, as \
         `bwrap --proc /proc` and `unshare --mount-proc` do"
    )]
    ForeignProc,
    #[error("cannot attach to {0}: there is no such process, or it has ended. {1}")]
    NoProcess(u32, String),
    #[error("cannot attach to {tid}: it is a thread. Attach to its process, {pid}")]
    IsThread { tid: u32, pid: u32 },
    #[error(
        "cannot attach to {0}: it is not yours, or it is protected or part of the kernel. Run Kymo \
         as its user or as root. {1}"
    )]
    NotOurs(u32, String),
    #[error("cannot read {0:?}: {1}. Check the path and its permissions")]
    Unreadable(PathBuf, io::Error),
    #[error("cannot instrument {0:?}: {1}")]
    Refused(PathBuf, kymo_patch::Refusal),
    #[error("nothing in {0:?} is selected: {1}")]
    NothingSelected(PathBuf, String),
    #[error(
        "no recorder answers for {0}. It has ended, or it runs on another host or as another user"
    )]
    NoRecorder(String),
    #[error("no run is named, and this command does not run under Kymo. Name the run's directory")]
    NoRunNamed,
    #[error(transparent)]
    Store(#[from] kymo_store::Error),
}

impl From<kymo_linux::namespaces::ForeignProc> for Error {
    fn from(_: kymo_linux::namespaces::ForeignProc) -> Self {
        Self::ForeignProc
    }
}
