//! Looks at a running process that a tool is to attach to.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

/// The command line of a running process. It has at least one word, which is empty if the process
/// cannot be read.
pub fn command_of(pid: u32) -> Vec<OsString> {
    let words = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    let words = words
        .strip_suffix(&[0])
        .unwrap_or(&words)
        .split(|byte| *byte == 0);
    words.map(|word| OsString::from_vec(word.into())).collect()
}
