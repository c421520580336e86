//! Where the user's own files of settings are.

use std::path::PathBuf;

/// The name of a file of settings, in the user's folder and in the current one.
pub(crate) const FILE_NAME: &str = "kymo.toml";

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

/// The user's own file of settings, if there is one.
pub(crate) fn users_file() -> Option<PathBuf> {
    let path = users_folder()?.join(FILE_NAME);
    path.is_file().then_some(path)
}
