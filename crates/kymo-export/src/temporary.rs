//! Private folders that go away when Kymo ends, even by a signal.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tempfile::TempDir;

use crate::interruption::RemoveOnSignal;

/// A folder in `TMPDIR` that only this user can enter. It is removed when dropped.
pub struct TemporaryFolder {
    folder: TempDir,
    _on_signal: RemoveOnSignal,
}

impl TemporaryFolder {
    /// Makes a folder whose name begins with `prefix`. This takes over signals, so it is only for
    /// commands that record nothing.
    pub fn new(prefix: &str) -> io::Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix(prefix)
            .permissions(Permissions::from_mode(0o700))
            .tempdir()?;
        Ok(Self {
            _on_signal: RemoveOnSignal::new(folder.path()),
            folder,
        })
    }

    /// Where the folder is.
    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}
