//! Finds debug information that is kept apart from its binary, where GDB would look for it.
//!
//! A binary names such a file by its build id, or by a *debug link*: a file name and a checksum.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::Object;

use crate::binary::hexadecimal;
use crate::code_file::CodeFile;

/// The folder in which distributions install debug information.
pub const SYSTEM_DEBUG_FOLDER: &str = "/usr/lib/debug";
/// The environment variable that lists more such folders, as `PATH` does.
const FOLDERS_VARIABLE: &str = "KYMO_DEBUG_DIRS";

/// The folders to search for debug information, the user's first.
pub fn folders() -> Vec<PathBuf> {
    let mut folders = Vec::new();
    if let Some(list) = std::env::var_os(FOLDERS_VARIABLE) {
        folders.extend(std::env::split_paths(&list));
    }
    folders.push(SYSTEM_DEBUG_FOLDER.into());
    folders
}

/// Whether `file` holds DWARF itself.
pub fn has_dwarf(file: &CodeFile) -> bool {
    file.parse().is_some_and(|elf| elf.has_debug_symbols())
}

/// Maps the regular file at `path`.
///
/// # Safety
/// As for [`CodeFile::map`].
pub unsafe fn map(path: &Path) -> io::Result<CodeFile> {
    // Opening a pipe or a device could wait for ever.
    if !path.is_file() {
        return Err(io::ErrorKind::NotFound.into());
    }
    // SAFETY: the caller's promise.
    unsafe { CodeFile::map(path, File::open(path)?) }
}

/// Finds and maps the separate debug file of `binary`, unless the binary has its own DWARF.
///
/// # Safety
/// As for [`CodeFile::map`].
pub unsafe fn find(binary: &CodeFile, folders: &[PathBuf]) -> Option<CodeFile> {
    let elf = binary.parse().filter(|elf| !elf.has_debug_symbols())?;
    let build_id = elf.build_id().ok().flatten();
    let link = elf.gnu_debuglink().ok().flatten();
    let mut paths = paths_by_build_id(build_id.unwrap_or_default(), folders);
    if let Some((name, _)) = link {
        paths.extend(paths_by_link(
            binary.path(),
            OsStr::from_bytes(name),
            folders,
        ));
    }
    // A file from another build would give wrong names.
    let is_same_build = |found: &CodeFile| match build_id {
        Some(id) => found
            .parse()
            .is_some_and(|elf| elf.build_id() == Ok(Some(id))),
        None => link.is_some_and(|(_, checksum)| crc32fast::hash(found.bytes()) == checksum),
    };
    for path in paths.iter().filter(|path| *path != binary.path()) {
        // SAFETY: the caller's promise.
        if let Ok(found) = unsafe { map(path) }
            && is_same_build(&found)
        {
            return Some(found);
        }
    }
    None
}

/// The path of the supplement of `debug_file`, into which `dwz` has moved what binaries share.
pub fn supplement(debug_file: &CodeFile, folders: &[PathBuf]) -> Option<PathBuf> {
    let (name, build_id) = debug_file.parse()?.gnu_debugaltlink().ok()??;
    let real_path = debug_file.path().canonicalize().ok()?;
    let mut paths = vec![real_path.parent()?.join(OsStr::from_bytes(name))];
    paths.extend(paths_by_build_id(build_id, folders));
    paths.into_iter().find(|path| path.is_file())
}

fn paths_by_build_id(id: &[u8], folders: &[PathBuf]) -> Vec<PathBuf> {
    let digits = hexadecimal(id);
    let Some((first_byte, rest)) = digits.split_at_checked(2) else {
        return Vec::new();
    };
    let name = format!(".build-id/{first_byte}/{rest}.debug");
    folders.iter().map(|folder| folder.join(&name)).collect()
}

/// The places for a debug link's file `name`: beside the binary, in `.debug` there, and in each of
/// `folders` under the binary's own path.
fn paths_by_link(binary: &Path, name: &OsStr, folders: &[PathBuf]) -> Vec<PathBuf> {
    let Some(own_folder) = binary.parent() else {
        return Vec::new();
    };
    let mut paths = vec![own_folder.join(name), own_folder.join(".debug").join(name)];
    let relative = own_folder.strip_prefix("/").unwrap_or(own_folder);
    for folder in folders {
        paths.push(folder.join(relative).join(name));
    }
    paths
}

#[cfg(test)]
mod tests {
    use std::path::PathBuf;

    use super::{paths_by_build_id, paths_by_link};

    #[test]
    fn a_build_id_s_first_byte_names_a_folder() {
        let folders = ["/dbg".into()];
        assert_eq!(
            paths_by_build_id(&[0x0a, 0xbc, 0x01], &folders),
            [PathBuf::from("/dbg/.build-id/0a/bc01.debug")]
        );
        assert!(paths_by_build_id(&[], &folders).is_empty());
    }

    #[test]
    fn a_debug_link_is_searched_in_gdb_s_order() {
        let paths = paths_by_link("/opt/app".as_ref(), "a.dbg".as_ref(), &["/dbg".into()]);
        let expected = ["/opt/a.dbg", "/opt/.debug/a.dbg", "/dbg/opt/a.dbg"];
        assert_eq!(paths, expected.map(PathBuf::from));
    }
}
