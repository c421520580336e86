//! A second address of the recorder's socket, for processes in another network namespace.
//!
//! An abstract address exists only in its own namespace. This one is a file beside the agent, where
//! any process that can load the agent sees it.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::{UnixDatagram, UnixListener};
use std::path::{Path, PathBuf};

/// Removes its file when it is dropped.
pub struct SocketFile {
    pub listener: UnixListener,
    path: PathBuf,
}

impl SocketFile {
    /// Fails if the path is too long for a socket, or its file system has no sockets.
    pub fn bind(agent: &Path, name: &str) -> io::Result<Self> {
        let path = agent.with_file_name(name);
        remove_abandoned(path.parent().unwrap_or(&path))?;
        let file = Self { listener: UnixListener::bind(&path)?, path };
        file.listener.set_nonblocking(true)?;
        Ok(file)
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// Removes the sockets of recorders that were killed.
fn remove_abandoned(folder: &Path) -> io::Result<()> {
    // A live socket rejects this one as being of the wrong type, so its recorder notices nothing.
    let probe = UnixDatagram::unbound()?;
    for entry in fs::read_dir(folder)?.flatten() {
        let is_ours = entry.file_name().as_encoded_bytes().starts_with(b"kymo-")
            && entry.file_type().is_ok_and(|kind| kind.is_socket());
        if is_ours
            && probe
                .connect(entry.path())
                .is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
        {
            let _ = fs::remove_file(entry.path());
        }
    }
    Ok(())
}
