//! Writes the *agent*, which is Kymo's library for profiled processes, to where their loader can find it.
//! The `kymo` binary carries a copy, so that it needs no installation.

use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{StatVfsMountFlags, statvfs};

use super::platform_links;
use crate::error::Error;

/// The contents of the agent's shared library.
pub static AGENT: &[u8] = include_bytes!(env!("KYMO_AGENT_LIBRARY"));

/// The agent's path, in the first folder that will do.
pub fn unpack_agent() -> Result<PathBuf, Error> {
    let variable = |name| {
        std::env::var_os(name)
            .filter(|value| !value.is_empty())
            .map(PathBuf::from)
    };
    let own = format!("kymo-{}", rustix::process::geteuid().as_raw());
    // A temporary folder comes before the home, which a child that changes its user cannot read.
    let folders = [
        variable("KYMO_CACHE_DIR"),
        Some(std::env::temp_dir().join(&own)),
        variable("XDG_RUNTIME_DIR").map(|folder| folder.join("kymo")),
        variable("HOME").map(|folder| folder.join(".cache/kymo")),
        Some(Path::new("/var/tmp").join(&own)),
    ];
    let mut failures = Vec::new();
    for folder in folders.into_iter().flatten() {
        match unpack_into(&folder) {
            Ok(path) => return Ok(path),
            Err(error) => failures.push(format!("{folder:?}: {error}")),
        }
    }
    Err(Error::NoAgentFolder(failures.join("; ")))
}

fn unpack_into(folder: &Path) -> io::Result<PathBuf> {
    let refuse = |reason| Err(io::Error::other(reason));
    let folder = std::path::absolute(folder)?;
    if folder
        .as_os_str()
        .as_bytes()
        .iter()
        .any(|byte| b": $".contains(byte))
    {
        return refuse("LD_PRELOAD cannot name this path");
    }
    DirBuilder::new()
        .recursive(true)
        .mode(0o755)
        .create(&folder)?;
    let metadata = fs::symlink_metadata(&folder)?;
    if metadata.uid() != rustix::process::geteuid().as_raw() || metadata.mode() & 0o022 != 0 {
        return refuse("others can write there");
    }
    if statvfs(&folder)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
        return refuse("it is mounted noexec");
    }
    let path = folder.join(format!(
        "libkymo-agent-{:08x}-{:x}.so",
        crc32fast::hash(AGENT),
        AGENT.len()
    ));
    write_if_different(&path, AGENT)?;
    platform_links::link_native_names(&path)?;
    write_if_different(
        &platform_links::i386_path(&path),
        &platform_links::empty_i386_library(),
    )?;
    Ok(path)
}

/// Replaces the file in one step, as other recorders' programs may be loading it.
fn write_if_different(path: &Path, contents: &[u8]) -> io::Result<()> {
    if fs::read(path).ok().is_none_or(|found| found != contents) {
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        file.write_all(contents)?;
        file.as_file()
            .set_permissions(PermissionsExt::from_mode(0o644))?;
        file.persist(path)?;
    }
    Ok(())
}
