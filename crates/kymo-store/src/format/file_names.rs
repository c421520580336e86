//! The names of the files in the folder of a *part*, which is what one recorder has stored of a
//! run.

use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

pub const SEGMENT_PREFIX: &str = "events-";

pub fn catalog(part: &Path) -> PathBuf {
    part.join("catalog")
}

pub fn segment(part: &Path, index: usize) -> PathBuf {
    part.join(format!("{SEGMENT_PREFIX}{index:06}"))
}

/// Another file of the same part: the first events for the catalog, and else the catalog.
pub fn other_file(file: &Path) -> PathBuf {
    let part = file.parent().unwrap_or(file);
    if file == catalog(part) {
        segment(part, first_segment(part))
    } else {
        catalog(part)
    }
}

/// A run has commands, paths and names, which are for its user to share.
pub fn make_private(path: &Path) -> io::Result<()> {
    fs::DirBuilder::new().mode(0o700).create(path)
}

/// The lowest index of a segment that is there.
pub fn first_segment(part: &Path) -> usize {
    let index =
        |name: std::ffi::OsString| name.to_str()?.strip_prefix(SEGMENT_PREFIX)?.parse().ok();
    let entries = fs::read_dir(part).into_iter().flatten().flatten();
    entries
        .filter_map(|entry| index(entry.file_name()))
        .min()
        .unwrap_or(0)
}
