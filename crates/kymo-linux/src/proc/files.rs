//! Reads the small text files and folders of `/proc` and `/sys`.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::str::FromStr;

use kymo_input::range_list::RangeSyntax;

/// The contents of a file. A thread's name can hold any bytes, so invalid UTF-8 is replaced.
pub fn text(path: impl AsRef<Path>) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).into())
}

/// The value of a file that holds one number.
pub fn number<T: FromStr>(path: impl AsRef<Path>) -> Option<T> {
    text(path)?.trim().parse().ok()
}

/// The first number after `key` in a file of `key: number unit` lines, such as `status` or `io`.
///
/// The `procfs` crate parses all sixty fields of `status`, and refuses the file if the thread's name
/// is not UTF-8. The recorder reads a field or two for every thread, ten times a second.
pub fn field(text: &str, key: &str) -> Option<u64> {
    let value = text
        .lines()
        .find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?;
    value.split_whitespace().next()?.parse().ok()
}

/// The names of a folder's entries, sorted.
pub fn names_in(folder: impl AsRef<Path>) -> Vec<String> {
    let Ok(entries) = fs::read_dir(folder) else {
        return Vec::new();
    };
    let mut names = Vec::new();
    for entry in entries.flatten() {
        names.push(entry.file_name().to_string_lossy().into_owned());
    }
    names.sort();
    names
}

/// The members of a list such as `0-3,8`.
pub fn ranges(list: &str) -> Option<Vec<std::ops::RangeInclusive<u32>>> {
    RangeSyntax::IDS.parse_list(list.trim()).ok()
}

/// A key that tells one file from another, and from its own earlier contents.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileIdentity {
    device: u64,
    inode: u64,
    size: u64,
    change_seconds: i64,
    change_nanoseconds: i64,
}

/// The identity of an open file, under which what was read from it can be cached.
pub fn file_identity(file: &File) -> io::Result<FileIdentity> {
    let metadata = file.metadata()?;
    Ok(FileIdentity {
        device: metadata.dev(),
        inode: metadata.ino(),
        size: metadata.size(),
        change_seconds: metadata.ctime(),
        change_nanoseconds: metadata.ctime_nsec(),
    })
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_field_is_found_by_its_whole_key() {
        let status = "nonvoluntary_ctxt_switches:\t9\nVmRSSx: 1\nVmRSS:\t  512 kB\n";
        assert_eq!(field(status, "VmRSS"), Some(512));
        assert_eq!(field(status, "voluntary_ctxt_switches"), None);
    }

    #[test]
    fn a_file_that_is_rewritten_in_place_gets_a_new_identity() {
        let mut file = tempfile::tempfile().unwrap();
        let before = file_identity(&file).unwrap();
        assert_eq!(file_identity(&file).unwrap(), before);
        file.write_all(b"new code").unwrap();
        assert_ne!(file_identity(&file).unwrap(), before);
    }
}
