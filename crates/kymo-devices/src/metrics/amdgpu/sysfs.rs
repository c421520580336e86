//! Reads the small text files and the folders of sysfs.

use std::path::{Path, PathBuf};

use kymo_linux::proc;

/// A file's text without the space around it. Copies of sysfs pad their files with zero bytes too.
pub fn read_text(path: impl AsRef<Path>) -> Option<String> {
    let is_padding = |letter: char| letter.is_whitespace() || letter == '\0';
    Some(proc::text(path)?.trim_matches(is_padding).into())
}

/// The entries of `folder` that are named `prefix` and a number, in the order of those numbers.
pub fn numbered_entries(folder: &Path, prefix: &str) -> Vec<(u64, PathBuf)> {
    let mut entries = Vec::new();
    for name in proc::names_in(folder) {
        if let Some(digits) = name.strip_prefix(prefix)
            && let Ok(number) = digits.parse()
        {
            entries.push((number, folder.join(name)));
        }
    }
    entries.sort();
    entries
}

/// Makes a stand-in for sysfs, from the path and the text of each file.
#[cfg(test)]
pub fn stand_in(files: &[(&str, &str)]) -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    for (path, text) in files {
        let path = root.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    root
}
