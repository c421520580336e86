//! Finds debug information that is kept apart from its binary, where GDB would look for it.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object};

use crate::CodeFile;

pub fn parse(code: &CodeFile) -> Option<ElfFile64<'_, LittleEndian>> {
    ElfFile64::parse(code.bytes()).ok()
}

pub fn has_dwarf(code: &CodeFile) -> bool {
    parse(code).is_some_and(|file| file.has_debug_symbols())
}

fn by_build_id(id: &[u8], folders: &[PathBuf]) -> impl Iterator<Item = PathBuf> {
    let hex: String = id.iter().map(|byte| format!("{byte:02x}")).collect();
    let name = hex
        .split_at_checked(2)
        .map(|(head, rest)| format!(".build-id/{head}/{rest}.debug"));
    folders
        .iter()
        .filter_map(move |folder| Some(folder.join(name.as_ref()?)))
}

/// # Safety
/// As for [`CodeFile::map`].
pub unsafe fn find(code: &CodeFile, folders: &[PathBuf]) -> Option<CodeFile> {
    let file = parse(code).filter(|file| !file.has_debug_symbols())?;
    let (id, link) = (
        file.build_id().ok().flatten(),
        file.gnu_debuglink().ok().flatten(),
    );
    let mut paths: Vec<_> = by_build_id(id.unwrap_or_default(), folders).collect();
    if let Some(((name, _), own)) = link.zip(code.path().parent()) {
        let mirrored = folders
            .iter()
            .map(|it| it.join(own.strip_prefix("/").unwrap_or(own)));
        let places = [own.into(), own.join(".debug")].into_iter().chain(mirrored);
        paths.extend(places.map(|folder| folder.join(OsStr::from_bytes(name))));
    }
    // One from another build would give wrong names.
    let belongs = |found: &CodeFile| match id {
        Some(id) => parse(found).is_some_and(|it| it.build_id() == Ok(Some(id))),
        None => link.is_some_and(|(_, checksum)| crc32fast::hash(found.bytes()) == checksum),
    };
    let files = paths
        .iter()
        .filter(|path| path.is_file() && *path != code.path());
    // SAFETY: the caller's promise.
    files
        .filter_map(|path| unsafe { CodeFile::map(path, File::open(path).ok()?) }.ok())
        .find(belongs)
}

/// The file into which `dwz` has moved what several binaries share.
pub fn supplement(code: &CodeFile, folders: &[PathBuf]) -> Option<PathBuf> {
    let (name, id) = parse(code)?.gnu_debugaltlink().ok()??;
    let real = code.path().canonicalize().ok()?;
    let named = real.parent()?.join(Path::new(OsStr::from_bytes(name)));
    [named]
        .into_iter()
        .chain(by_build_id(id, folders))
        .find(|path| path.is_file())
}
