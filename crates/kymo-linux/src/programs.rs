//! Finds programs as a shell does.

use std::env;
use std::path::{Path, PathBuf};

/// The file that a shell would run.
pub fn locate(program: &Path) -> PathBuf {
    let folders = env::var_os("PATH").filter(|_| program.components().count() == 1);
    let mut candidates = folders
        .iter()
        .flat_map(env::split_paths)
        .map(|it| it.join(program));
    let may_run = |path: &Path| rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok();
    candidates
        .find(|path| path.is_file() && may_run(path))
        .unwrap_or(program.into())
}
