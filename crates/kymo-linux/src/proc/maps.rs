//! A process's memory mappings, and the files behind them.
//!
//! `/proc/PID/maps` is parsed here because the `procfs` crate refuses the whole file if one path in
//! it is not UTF-8.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::process::{Task, tasks};

/// A piece of a file, or of anonymous memory, in a process.
#[derive(Clone, Debug, PartialEq)]
pub struct Mapped<'a> {
    /// Where the piece lies in the process.
    pub addresses: Range<u64>,
    /// Where the piece starts in its file.
    pub offset: u64,
    /// The file's inode, which is zero for anonymous memory.
    pub inode: u64,
    /// Whether the piece may be executed.
    pub is_code: bool,
    /// The file's path as the process sees it, a name such as `[vdso]`, or empty.
    pub path: &'a Path,
}

/// The bytes of a process's `maps` file, for [`mappings`]. They are empty if the process is gone.
pub fn maps(pid: u32) -> Vec<u8> {
    let read = |task: Task| {
        let bytes = fs::read(task.path("maps")).ok()?;
        (!bytes.is_empty()).then_some(bytes)
    };
    // A main thread that has ended shows no mappings, though the other threads run on.
    read(Task::main(pid))
        .or_else(|| tasks(pid).into_iter().find_map(read))
        .unwrap_or_default()
}

/// The mappings that a `maps` file lists.
pub fn mappings(maps: &[u8]) -> impl Iterator<Item = Mapped<'_>> {
    maps.split(|byte| *byte == b'\n').filter_map(parse_line)
}

/// Parses `START-END ACCESS OFFSET DEVICE INODE PATH`, where the path may hold spaces.
fn parse_line(line: &[u8]) -> Option<Mapped<'_>> {
    let hex = |digits| u64::from_str_radix(digits, 16).ok();
    let mut fields = line.splitn(6, |byte| *byte == b' ');
    let mut next_field = || str::from_utf8(fields.next()?).ok();
    let (start, end) = next_field()?.split_once('-')?;
    let access = next_field()?;
    let offset = next_field()?;
    let _device = next_field()?;
    let inode = next_field()?;
    let path = fields.next().unwrap_or_default().trim_ascii_start();
    Some(Mapped {
        addresses: hex(start)?..hex(end)?,
        offset: hex(offset)?,
        inode: inode.parse().ok()?,
        is_code: access.contains('x'),
        path: Path::new(OsStr::from_bytes(path)),
    })
}

impl Mapped<'_> {
    /// Opens the file that process `pid` has mapped, also from a container or after its removal.
    pub fn open(&self, pid: u32) -> io::Result<File> {
        let process = PathBuf::from(format!("/proc/{pid}"));
        let relative_path = self.path.strip_prefix("/").unwrap_or(self.path);
        let under_own_root = process.join("root").join(relative_path);
        let Range { start, end } = self.addresses;
        let by_address = process.join(format!("map_files/{start:x}-{end:x}"));
        let executable = process.join("exe");

        let has_same_inode = |path: &&Path| {
            path.metadata()
                .is_ok_and(|file| file.is_file() && file.ino() == self.inode)
        };
        let certain = [&under_own_root, self.path, &by_address, &executable]
            .into_iter()
            .filter(has_same_inode);
        // Layered file systems may give a file another inode here than in `maps`.
        let by_name = [&under_own_root, self.path]
            .into_iter()
            .filter(|path| path.is_file());

        // The paths through `/proc` vanish as the process ends, and then the next one is tried.
        let mut opened = Err(io::ErrorKind::NotFound.into());
        for candidate in certain.chain(by_name) {
            opened = File::open(candidate);
            if opened.is_ok() || candidate.exists() {
                break;
            }
        }
        opened
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_keeps_its_spaces_and_invalid_utf8() {
        let line = b"7f00-7f80 r-xp 00002000 fd:01 4711      /my libs/caf\xe9.so (deleted)\n";
        let expected = Mapped {
            addresses: 0x7f00..0x7f80,
            offset: 0x2000,
            inode: 4711,
            is_code: true,
            path: Path::new(OsStr::from_bytes(b"/my libs/caf\xe9.so (deleted)")),
        };
        assert_eq!(Vec::from_iter(mappings(line)), [expected]);
    }

    #[test]
    fn anonymous_memory_has_an_empty_path() {
        let mapped = parse_line(b"1000-2000 rw-p 00000000 00:00 0 ").unwrap();
        assert_eq!(mapped.path, Path::new(""));
        assert!(!mapped.is_code);
    }

    #[test]
    fn a_mapped_file_opens_at_any_moment_of_its_process_ending() {
        let maps = fs::read("/proc/self/maps").unwrap();
        let own_code = mappings(&maps).find(|mapped| mapped.is_code).unwrap();
        for _ in 0..200 {
            let mut child = std::process::Command::new("true").spawn().unwrap();
            while child.try_wait().unwrap().is_none() {
                own_code.open(child.id()).unwrap();
            }
        }
    }
}
