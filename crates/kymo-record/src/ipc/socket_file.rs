//! A second address at which the recorder (the `kymo` process that stores a recording) listens, for
//! profiled processes in another network namespace.
//!
//! The first address is abstract, and so exists only in its own namespace. This one is a file beside the
//! *agent*, which is the library that Kymo loads into programs. Any process that can load that sees it.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::{UnixDatagram, UnixListener};
use std::path::{Path, PathBuf};

/// A listening socket with a file, which is removed when this is dropped.
pub struct SocketFile {
    pub listener: UnixListener,
    path: PathBuf,
}

impl SocketFile {
    /// Listens at `name` in the folder of `agent`. Fails if the path is too long for a socket, or
    /// its file system has no sockets.
    pub fn bind(agent: &Path, name: &str) -> io::Result<Self> {
        let path = agent.with_file_name(name);
        remove_abandoned(path.parent().unwrap_or(&path))?;
        let file = Self {
            listener: UnixListener::bind(&path)?,
            path,
        };
        file.listener.set_nonblocking(true)?;
        Ok(file)
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// How the names of this host's sockets start. The folder may be on a shared file system, where
/// another host's live socket cannot be told from an abandoned one.
pub fn name_prefix() -> String {
    format!(
        "kymo-{:08x}",
        crc32fast::hash(kymo_linux::host::host_name().as_bytes())
    )
}

/// Removes the sockets of this host's recorders that were killed.
fn remove_abandoned(folder: &Path) -> io::Result<()> {
    // A live socket rejects this one as being of the wrong type, so its recorder notices nothing.
    let probe = UnixDatagram::unbound()?;
    let prefix = name_prefix();
    for entry in fs::read_dir(folder)?.flatten() {
        let is_ours = entry
            .file_name()
            .as_encoded_bytes()
            .starts_with(prefix.as_bytes())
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_abandoned_sockets_of_this_host_are_removed() {
        let folder = tempfile::tempdir().unwrap();
        let own = |name: &str| folder.path().join(name_prefix() + name);
        let of_another_host = folder.path().join("kymo-other");
        let _live = UnixListener::bind(own("live")).unwrap();
        drop(UnixListener::bind(own("abandoned")).unwrap());
        drop(UnixListener::bind(&of_another_host).unwrap());
        remove_abandoned(folder.path()).unwrap();
        assert!(own("live").exists() && of_another_host.exists());
        assert!(!own("abandoned").exists());
    }
}
