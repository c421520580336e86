//! Finds a program's file through `PATH`, as a shell does.

use std::env;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};

/// The file that a shell would run for `program`. A name with a slash, or one that is not found,
/// is returned as it is.
pub fn locate(program: &Path) -> PathBuf {
    let is_bare_name = program.components().count() == 1;
    if is_bare_name && let Some(folders) = env::var_os("PATH") {
        for folder in env::split_paths(&folders) {
            let candidate = folder.join(program);
            if candidate.is_file() && access(&candidate, Access::EXEC_OK).is_ok() {
                return candidate;
            }
        }
    }
    program.into()
}
