//! Files whose names appear only once they are whole.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{self, Path};

use tempfile::NamedTempFile;

/// An empty file beside `target`, to be renamed to that. It is removed when dropped.
pub fn stage(target: &Path, mode: u32) -> io::Result<NamedTempFile> {
    let mut builder = tempfile::Builder::new();
    builder
        .prefix("kymo-export-")
        .suffix(".partial")
        .permissions(Permissions::from_mode(mode));
    let staged = builder.tempfile_in(path::absolute(target)?.parent().unwrap_or(Path::new("/")));
    // The temporary name in the full error would only confuse.
    staged.map_err(|error| error.kind().into())
}
