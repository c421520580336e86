//! Where the user's own files of settings are.

use std::path::PathBuf;

/// The path in the environment variable `name`. An empty variable counts as unset.
pub(crate) fn path_in_variable(name: &str) -> Option<PathBuf> {
    let value = std::env::var_os(name)?;
    (!value.is_empty()).then(|| value.into())
}

/// The folder of the user's own settings, which is usually `~/.config/kymo`.
pub fn users_folder() -> Option<PathBuf> {
    let in_home = || Some(path_in_variable("HOME")?.join(".config"));
    let folder = path_in_variable("XDG_CONFIG_HOME").or_else(in_home)?;
    folder.is_absolute().then(|| folder.join("kymo"))
}
