//! Private folders that go away when Kymo ends, even by a signal.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use kymo_export::RemoveOnSignal;
use tempfile::TempDir;

pub struct Folder {
    folder: TempDir,
    _on_signal: RemoveOnSignal,
}

impl Folder {
    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

/// It is for commands that record nothing, as it takes over signals.
pub fn folder(prefix: &str) -> io::Result<Folder> {
    let folder = tempfile::Builder::new()
        .prefix(prefix)
        .permissions(Permissions::from_mode(0o700))
        .tempdir()?;
    Ok(Folder {
        _on_signal: RemoveOnSignal::new(folder.path()),
        folder,
    })
}
